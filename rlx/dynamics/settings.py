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
class LearnedEnvSettings:
    dynamic_module_type: Literal["prob", "mlp"] = "prob"
    """prob predicts a Gaussian, and mlp only a mean. Each has its block below."""
    with_reward: bool | None = None
    """Whether rewards come from the model or from data.reward_fn. By default from the function, if there is one."""
    elites: Count = 5
    """How many of the models, those with the least held-out error, are stepped."""
    train_steps: Count | None = None
    """The most updates. By default train.total_train_steps, up to 100,000."""
    batch_size: Annotated[int, Range(at_least=1, at_most=65_536)] = 256
    held_out: Annotated[float, Range(above=0, below=1)] = 0.2
    """The share of the rows, up to 5,000, that decides when to stop and which models are elites."""
    patience: Count = 5
    """Stop after this many checks in which no model's held-out error fell by 1%."""
    prob: EnsembleSettings = field(default_factory=EnsembleSettings)
    mlp: EnsembleSettings = field(default_factory=EnsembleSettings)

    @property
    def ensemble(self) -> EnsembleSettings:
        return getattr(self, self.dynamic_module_type)
