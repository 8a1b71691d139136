"""The `train.phases` section of the config. The dynamics' settings are under `env.learned`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from rlx.core.settings import Count, Range, Rate, Sizes

PhaseName = Literal["d", "b", "q", "vae_s", "agent"]


@dataclass(frozen=True, kw_only=True)
class ModelFit:
    train_steps: Count | None = None
    """The most updates. By default train.total_train_steps, up to 100,000."""
    hidden_sizes: Sizes = (256, 256)
    learning_rate: Rate = 1e-3
    batch_size: Annotated[int, Range(at_least=1, at_most=65_536)] = 256


@dataclass(frozen=True, kw_only=True)
class QFit(ModelFit):
    discount: Annotated[float, Range(at_least=0, at_most=1)] | None = None
    """By default train.discount."""


@dataclass(frozen=True, kw_only=True)
class VAEFit(ModelFit):
    latent_size: Annotated[int, Range(at_least=1, at_most=1024)] = 16


@dataclass(frozen=True, kw_only=True)
class PhaseSettings:
    b: ModelFit = field(default_factory=ModelFit)
    """The behaviour model: which actions the data takes in a state."""
    q: QFit = field(default_factory=QFit)
    """The value of the policy that made the data."""
    vae_s: VAEFit = field(default_factory=VAEFit)
    """The state VAE, which tells how far an observation lies from the data."""
