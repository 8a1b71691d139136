"""The `env.learned` section of the config."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from rlx.core.settings import Count, Range, Rate, Sizes


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings:
    hidden_sizes: Sizes = (200, 200, 200, 200)
    models: Annotated[int, Range(at_least=1, at_most=100)] = 7
    learning_rate: Rate = 1e-3
    weight_decay: Annotated[float, Range(at_least=0)] = 5e-5
    local_mode: bool = True
    """Predict the change of the state, and not the next state itself."""


@dataclass(frozen=True, kw_only=True)
class HybridSettings(EnsembleSettings):
    hidden_sizes: Sizes = (64, 64)
    models: Annotated[int, Range(at_least=1, at_most=100)] = 4
    learning_rate: Rate = 3e-3
    """It falls to 0 on a cosine."""
    weight_decay: Annotated[float, Range(at_least=0)] = 0.01
    """Decoupled from the gradient, as in AdamW."""
    reward_hidden_sizes: Sizes = (128, 128)


@dataclass(frozen=True, kw_only=True)
class LearnedEnvSettings:
    dynamic_module_type: Literal["prob", "mlp", "hybrid"] = "prob"
    """prob predicts a Gaussian, and mlp only a mean. hybrid adds a linear map, and draws its noise from its own
    residuals; svg always uses it. Each has its block below."""
    with_reward: bool | None = None
    """Whether rewards come from the model or from data.reward_fn. By default from the function, if there is one."""
    elites: Count = 5
    """How many of the models, those with the least held-out error, are stepped."""
    train_steps: Count | None = None
    """The most updates. By default 100,000, and for hybrid 6,000."""
    batch_size: Annotated[int, Range(at_least=1, at_most=65_536)] = 256
    held_out: Annotated[float, Range(above=0, below=1)] = 0.2
    """The share of the rows, up to 5,000, that decides when to stop and which models are elites."""
    patience: Count = 5
    """Stop after this many checks in which no model's held-out error fell by 1% in all. hybrid never stops early."""
    prob: EnsembleSettings = field(default_factory=EnsembleSettings)
    mlp: EnsembleSettings = field(default_factory=EnsembleSettings)
    hybrid: HybridSettings = field(default_factory=HybridSettings)

    @property
    def ensemble(self) -> EnsembleSettings:
        return getattr(self, self.dynamic_module_type)
