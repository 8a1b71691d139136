"""The `online` section of the config."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from rlx.core.settings import Count, NonNegative, Range

Share = Annotated[float, Range(at_least=0, below=1)]


@dataclass(frozen=True, kw_only=True)
class EWCSettings:
    weight: NonNegative = 400.0
    """λ, on Σ F (θ - θ*)², which is about how far the acting network's outputs have moved on earlier states."""
    batches: Count = 10
    """F is estimated from this many batches, at the end of each experience."""
    decay: Annotated[float, Range(at_least=0, at_most=1)] = 1.0
    """What each earlier experience's term is multiplied by when another ends."""


@dataclass(frozen=True, kw_only=True)
class ReplaySettings:
    size: Annotated[int, Range(at_least=1, at_most=1_000_000)] = 10_000
    """Transitions remembered from each experience."""
    share: Share = 0.5
    """The share of each later batch that they make up."""


@dataclass(frozen=True, kw_only=True)
class BufferSettings:
    """For the off-policy algorithms."""

    buffer_size: Annotated[int, Range(at_least=1, at_most=16_000_000)] = 1_000_000
    warmup_steps: Annotated[int, Range(at_least=0)] = 1000
    """Steps that the buffer must hold before any update. A policy that has never learned takes them at random."""
    updates_per_step: Annotated[float, Range(above=0, at_most=1_000_000)] = 1.0
    offline_share: Share = 0.5
    """The share of each batch that comes from data.path, if that is set."""


@dataclass(frozen=True, kw_only=True)
class OnlineSettings(BufferSettings):
    budget: int | str | None = None
    """For each experience: a number of steps, or text such as `50 episodes`. By default train.total_train_steps."""
    epoch: int | str = 10_000
    """Likewise, how long an epoch is."""
    eval_every: int | str | None = None
    """By default train.eval_freq if that is set, or else each epoch. The end of an experience is always evaluated."""
    num_envs: Annotated[int, Range(at_least=1, at_most=4096)] = 1
    """Environments for each member."""
    workers: bool = False
    """Give each of them a process of its own."""
    step_timeout: Annotated[float, Range(above=0)] | None = 600.0
    """An environment that gives no answer in this many seconds has hung."""
    tasks: str | tuple[dict[str, Any], ...] | None = None
    """A list that is cycled through; `file.py:name`, a function from a number to a task; or `sample`."""
    task_per: Literal["epoch", "episode", "env"] = "epoch"
    """When the next task is taken. With env, each environment keeps one, so that all are trained at once."""
    task_every: Count = 1
    """How many epochs, or episodes, each task lasts."""
    eval_tasks: tuple[dict[str, Any], ...] = ()
    """The tasks that evaluation plays, in place of those of training."""
    observe_task: bool = False
    """Append the task to the observation."""
    simulator: dict[str, Any] = field(default_factory=dict)
    """Physics that the training environments get wrong. Evaluation is without them."""
    experiences: tuple[dict[str, Any], ...] = ()
    """Stages to train on in turn. Each may have `env_name`, `env_kwargs`, `task`, `budget`, `num_envs` and `train`."""
    reset_optimizer: bool = False
    """Whether each new experience starts with a fresh optimiser."""
    reset_buffer: bool = True
    """Likewise, with an empty buffer."""
    plugins: tuple[str, ...] = ()
    """ewc, replay, or `file.py:Class` for one of your own."""
    ewc: EWCSettings = field(default_factory=EWCSettings)
    replay: ReplaySettings = field(default_factory=ReplaySettings)
    record: bool = True
    """Keep every training step in the run's folder, for `rlx collect --experience`."""
