"""The `eval.ope` section of the config: estimating a policy's value from the data alone."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from rlx.core.settings import Count, Range, Rate, Seed, Sizes

Method = Literal["fqe", "mb_ope"]
Discount = Annotated[float, Range(at_least=0, at_most=1)] | None


@dataclass(frozen=True, kw_only=True)
class FQESettings:
    train_steps: Count = 20_000
    hidden_sizes: Sizes = (256, 256)
    critics: Annotated[int, Range(at_least=1, at_most=100)] = 1
    """Independent fits. The estimate is their mean, and with several it has their spread."""
    learning_rate: Rate = 1e-3
    batch_size: Annotated[int, Range(at_least=1, at_most=65_536)] = 256
    update_freq: Count | None = None
    """Updates between target copies. By default, few enough for the backups to reach past the discount's horizon."""
    update_rate: Annotated[float, Range(above=0, at_most=1)] = 1
    discount: Discount = None
    """By default train.discount."""


@dataclass(frozen=True, kw_only=True)
class ModelBasedSettings:
    episode_steps: Annotated[int, Range(at_least=1, at_most=100_000)] | None = None
    """By default the data's longest episode, or as many steps as carry 99% of the discount's weight."""
    rollouts: Annotated[int, Range(at_least=1, at_most=100_000)] = 100
    """The most rollouts in each elite."""
    discount: Discount = None
    """By default train.discount."""


@dataclass(frozen=True, kw_only=True)
class OPESettings:
    methods: tuple[Method, ...] = ()
    """Estimates to make at the end of training, logged as eval/fqe and eval/mb_ope. A sweep adds its metric's."""
    fqe: FQESettings = field(default_factory=FQESettings)
    mb_ope: ModelBasedSettings = field(default_factory=ModelBasedSettings)


@dataclass(frozen=True, kw_only=True)
class EvalSettings:
    n_eval_episodes: Annotated[int, Range(at_least=0, at_most=1_000_000)] = 10
    """Episodes for each member. 0 turns rollouts off."""
    seed: Seed = 0
    """Picks the episodes' start states, which are the same for every member."""
    max_episode_steps: Count | None = None
    """By default the environment's own limit, else 1,000. Online, it limits the training episodes too."""
    ope: OPESettings = field(default_factory=OPESettings)
