"""What the online loop asks of a strategy, which acts and learns, and of a plugin, which takes part in training."""

import contextlib
import difflib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rlx.algorithms.state_check import check_state
from rlx.core.errors import ConfigError, suggest
from rlx.core.members import Members
from rlx.core.state import Stateful
from rlx.core.streams import stream
from rlx.data.batches.sampling import Batch
from rlx.envs.making import EnvPlan
from rlx.envs.rollout import TransitionBatch
from rlx.envs.timestep import Timestep
from rlx.nets.weights import Weights


@dataclass(frozen=True, kw_only=True)
class Experience:
    """One stage of a scenario."""

    index: int
    env: EnvPlan
    budget: Timestep
    num_envs: int = 1
    trains: bool = True
    """False if it is only evaluated."""


@dataclass(kw_only=True)
class Context:
    """What a strategy is built from, and what hooks are given. Observations are vectors."""

    observation_space: Any
    action_space: Any
    num_envs: int
    """For each member, in the present experience."""
    members: Members
    experiences: Sequence[Experience]
    plugins: Sequence["Plugin"]
    experience: Experience | None = None
    """The present one."""
    step: int = 0
    epoch: int = 0
    metrics: Sequence[Mapping[str, Any]] = ()
    """In `after_eval`, what each member has logged at this step."""
    logged: list[dict[str, Any]] = field(default_factory=list)
    in_rollout: bool = False

    def log(self, name: str, value: Any) -> None:
        """Record a number, or one for each member, as `plugin/NAME`. Its mean is logged at the next summary."""
        values = torch.as_tensor(value).detach().to("cpu", torch.float64).flatten()
        if len(values) not in (1, len(self.members)):
            raise ConfigError(f"The metric {name} must be one number, or one for each seed, but has {len(values)}.")
        self.logged.append({name: values.expand(len(self.members)).tolist()})

    def call(self, hook: str) -> None:
        """Call every plugin's hook of this name."""
        if hook.endswith("_rollout"):
            self.in_rollout = hook == "before_rollout"
        for plugin in self.plugins:
            getattr(plugin, hook)(self)

    @property
    def seed(self) -> int:
        return self.members.seeds[0]


class Strategy(ABC):
    """Only `choose_actions` and `receive_transitions` are required. Both work in the environment's own units."""

    training = True
    """False during evaluation, when it should not explore, gets no transitions, and may be given any number of rows."""
    progress = 0.0
    """The share of this experience's budget that is spent, counting the step that is being received."""
    refused_hooks: ClassVar[Mapping[str, str]] = {
        "edit_batch": "it does not show plugins its batches",
        "edit_gradient": "it does not show plugins its loss",
        **dict.fromkeys(("before_update", "after_update"), "it does not tell plugins of its updates"),
    }
    """The plugins' hooks that it does not call, each with the reason."""
    reusable: ClassVar[bool] = False
    """Whether `build` starts it afresh. Then a copy is checked before the run, and it can serve several seeds."""

    stop_requested = False
    """Set it to end the run at this step, as finished."""

    resets_early = False
    """Whether an environment whose episode ends by itself is reset before that step is received."""
    managed = False
    """Whether it trains a model that the caller keeps. Then each call without `out` is a new run."""

    def receive_first_observations(self, observations: np.ndarray) -> None:  # noqa: B027
        """With `resets_early`: the next observations, just before the step in which an episode ended."""

    def defaults(self) -> dict[str, Any]:
        """Keys of the config that hold unless the caller sets them, or gives a config file."""
        return {}

    def found_finished(self, run: Any) -> None:  # noqa: B027
        """Called in place of `build`, if the run's folder has nothing left to train."""

    def environment(self) -> Any:
        """The environment to train in, if the caller names none."""
        return None

    def plugin(self, name: str, settings: Any) -> "Plugin | None":
        """Its own form of a built-in plugin, if it has one."""
        return None

    def settings(self) -> dict[str, Any]:
        """The keys of the config that say which strategy this is."""
        return {"model.model_name": "strategy", "hp.description": type(self).__qualname__}

    def build(self, context: Context) -> None:  # noqa: B027
        """Make the model. Called once, before anything else."""

    @abstractmethod
    def choose_actions(self, observations: np.ndarray) -> np.ndarray:
        """An action for each row."""

    @abstractmethod
    def receive_transitions(self, batch: TransitionBatch) -> None:
        """The step that the last training actions led to. This is where it learns."""

    def env_seed(self, seed: int, step: int, env: int) -> int:
        """The seed of a member's training environment, as an experience begins or the run resumes at this step."""
        return int(stream(seed, f"environment/{env}", step).integers(2**31))

    def scope(self) -> contextlib.AbstractContextManager[None]:
        """Entered around each stretch of training and, with `training` false, around each evaluation."""
        return contextlib.nullcontext()

    def completes_rollout(self, batch: TransitionBatch) -> bool:
        """Whether an experience may end once this step is received. Budgets are rounded up until one may."""
        return True

    def begin_experience(self, experience: Experience) -> None:  # noqa: B027
        """Called before each experience's first step, but not again when a run resumes within it."""

    def set_num_envs(self, count: int) -> None:  # noqa: B027
        """Called as an experience begins with another number of environments."""

    def reset_optimizer(self) -> None:  # noqa: B027
        """Called between experiences, if `online.reset_optimizer` is set."""

    def reset_buffer(self) -> None:  # noqa: B027
        """Called between experiences, if `online.reset_buffer` is set."""

    def draw_batch(self) -> Batch:
        """A batch like an update's, for a plugin to learn from."""
        raise ConfigError(f"{type(self).__name__} does not show plugins its batches.")

    def take_metrics(self) -> Sequence[Mapping[str, Tensor | float]]:
        """The metrics since the last call. Each name's mean is logged, under `train/`."""
        return []

    def state(self) -> dict[str, Tensor]:
        """All that a checkpoint must hold for it to resume. Each tensor leads with the member axis."""
        return {}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        raise ConfigError(f"{type(self).__name__} has no load_state, so its run cannot resume. Choose another out.")

    def finite(self) -> Sequence[bool] | None:
        """For each member, whether it is still sound, if the strategy can tell."""
        return None


class Plugin(Stateful):
    """Override the hooks that you need. Tensors in public attributes are checkpointed, so make them in `attach`."""

    _state_keys: frozenset[str] | None = None

    def attach(self, strategy: Strategy, context: Context) -> None:
        """Called once, after the strategy is built."""

    def before_experience(self, experience: Experience) -> None: ...

    def before_rollout(self, context: Context) -> None: ...

    def after_rollout(self, context: Context) -> None:
        """Called once the steps that the next updates wait for are stored."""

    def before_update(self, context: Context) -> None: ...

    def after_update(self, context: Context) -> None: ...

    def before_eval(self, context: Context) -> None: ...

    def after_eval(self, context: Context) -> None: ...

    def after_training(self, experience: Experience) -> None:
        """Called after an experience's last step, and before its evaluation."""

    def after_step(self, batch: TransitionBatch) -> None:
        """Called for each training step, after the strategy has had it."""

    def edit_batch(self, batch: Batch) -> Batch:
        """The batch that the next update gets."""
        return batch

    def edit_gradient(self, network: Weights, gradient: Tensor) -> None:
        """Add the gradient of a further loss, in place. It is shaped as `network.flat`."""

    def after_experience(self, experience: Experience) -> None: ...

    def uses(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Plugin, hook)

    def state(self) -> dict[str, Tensor]:
        """The tensors that `attach` left. Those that a plugin gathers later are its notes, and could not be loaded."""
        return {k: v for k, v in super().state().items() if self._state_keys is None or k in self._state_keys}


def attach_plugin(plugin: Plugin, strategy: Strategy, context: Context) -> None:
    """Attach a plugin, and refuse it if it keeps state that a checkpoint would lose."""
    plugin._state_keys = None
    plugin.attach(strategy, context)
    check_state(plugin, len(context.members), borrowed=[strategy, context])
    plugin._state_keys = frozenset(plugin.state())


def check_plugins(strategy: Strategy | type[Strategy], name: str, plugins: Sequence[Plugin]) -> None:
    for plugin in plugins:
        _check_hooks(plugin)
        for hook, reason in strategy.refused_hooks.items():
            if plugin.uses(hook):
                raise ConfigError(f"The plugin {type(plugin).__name__} cannot be used with {name}, because {reason}.")


def _check_hooks(plugin: Plugin) -> None:
    """Refuse a method that looks like a hook and is none, since it would never be called."""
    if not isinstance(plugin, Plugin):
        raise ConfigError(f"{plugin!r} is not an instance of rlx.online.Plugin.")
    hooks = [name for name in vars(Plugin) if name.startswith(("before_", "after_", "edit_", "attach"))]
    for name in dir(type(plugin)):
        if name.startswith("_") or hasattr(Plugin, name) or not callable(getattr(type(plugin), name)):
            continue
        if name.startswith(("before_", "after_", "on_")) or difflib.get_close_matches(name.lower(), hooks, cutoff=0.85):
            raise ConfigError(
                f"{type(plugin).__name__}.{name} is no hook, and would never be called. {suggest(name, hooks)} "
                f"The hooks are {', '.join(hooks)}. Start a helper's name with an underscore."
            )
