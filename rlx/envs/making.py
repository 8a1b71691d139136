"""Making Gymnasium environments, and checking that one fits the data."""

import contextlib
import importlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlx.core.errors import ConfigError
from rlx.core.imports import load_module
from rlx.core.spaces import Spaces, action_values_of, layout_of

DEFAULT_TIME_LIMIT = 1000
"""For an environment that has no limit of its own, and might never end an episode."""


@dataclass(frozen=True, kw_only=True)
class EnvPlan:
    """How to make an environment again, as plain data."""

    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    wrappers: tuple[dict[str, Any], ...] = ()
    package: str | None = None
    """A package that registers the id as it is imported."""

    task: dict[str, float] | None = None
    """If this is set, even to nothing, the environment has `set_task`."""
    observe_task: bool = False

    @property
    def has_tasks(self) -> bool:
        return self.task is not None or self.observe_task

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "EnvPlan":
        """From a dataset's metadata. The entry point is not run: the id must be a registered one."""
        wrappers = spec.get("additional_wrappers") or ()
        own = next((w["kwargs"] for w in wrappers if w.get("entry_point") == "rlx.envs.tasks:Tasks"), None)
        return cls(
            id=spec["id"],
            kwargs={key: value for key, value in (spec.get("kwargs") or {}).items() if key != "render_mode"},
            max_episode_steps=spec.get("max_episode_steps"),
            wrappers=tuple(w for w in wrappers if not str(w.get("entry_point")).startswith("rlx.envs.")),
            package=str(spec.get("entry_point")).partition(":")[0].partition(".")[0],
            task=own and own["task"],
            observe_task=bool(own and own["observe"]),
        )

    def spec(self) -> dict[str, Any]:
        """The inverse of `from_spec`."""
        with contextlib.closing(self.make()) as env:
            return json.loads(env.spec.to_json())

    def make(self) -> Any:
        import gymnasium

        if ":" in self.id:
            load_module(self.id.partition(":")[0], "The environment's id")
        if self.id.startswith("rlx/"):
            importlib.import_module("rlx.envs.cheetah")
        if self.package and self.id not in gymnasium.registry:
            with contextlib.suppress(ImportError):
                importlib.import_module(self.package)
        try:
            env = gymnasium.make(self.id, max_episode_steps=self.max_episode_steps, **self.kwargs)
        except (gymnasium.error.Error, ImportError, TypeError, OSError) as error:
            hint = f" It comes from the package {self.package}." if self.package else ""
            raise ConfigError(f"The environment {self.id} cannot be made: {error}{hint}") from error
        for wrapper in self.wrappers:
            env = _wrap(env, wrapper)
        if self.has_tasks:
            from rlx.envs.tasks import Tasks

            return Tasks(with_time_limit(env), self.task, self.observe_task)
        return with_time_limit(env)


def make_env(name: str, task: dict[str, float] | None = None, *, observe_task: bool = False, **kwargs: Any) -> Any:
    """A Gymnasium environment with `sample_tasks`, `set_task` and `task`. `kwargs` go to `gymnasium.make`."""
    limit = kwargs.pop("max_episode_steps", None)
    return EnvPlan(id=name, kwargs=kwargs, max_episode_steps=limit, task=task or {}, observe_task=observe_task).make()


def with_time_limit(env: Any) -> Any:
    from gymnasium.wrappers import TimeLimit

    return env if env.spec and env.spec.max_episode_steps else TimeLimit(env, DEFAULT_TIME_LIMIT)


def _wrap(env: Any, wrapper: dict[str, Any]) -> Any:
    import gymnasium

    known = str(wrapper.get("entry_point")).startswith("gymnasium.wrappers")
    if not (known and hasattr(gymnasium.wrappers, wrapper["name"]) and wrapper.get("kwargs") is not None):
        raise ConfigError(f"The data was logged through the wrapper {wrapper['name']}, which rlx cannot rebuild.")
    return getattr(gymnasium.wrappers, wrapper["name"])(env, **wrapper["kwargs"])


def env_action_bounds(env: Any) -> tuple[np.ndarray, np.ndarray] | None:
    space = env.action_space
    return (space.low.ravel().astype(float), space.high.ravel().astype(float)) if hasattr(space, "low") else None


def check_fit(env: Any, name: str, spaces: Spaces) -> None:
    """Refuse an environment whose observations or actions are not those of the data."""

    def misfit(what: str, in_env: object, in_data: object) -> ConfigError:
        return ConfigError(
            f"The environment {name} does not fit the data: {what} {in_env}, but the data's {in_data}. "
            "Set env.external.env_name to the environment that the data came from"
            + (", or set data.discrete." if what == "its actions are" else ".")
        )

    layout = layout_of(env.observation_space)
    size = sum(part.size for part in layout)
    if size != spaces.observation_size:
        raise misfit("its observations have", f"{size} values", f"have {spaces.observation_size}")
    if spaces.layout[0].path and layout != spaces.layout:
        in_env, in_data = ([(part.label, part.shape) for part in parts] for parts in (layout, spaces.layout))
        raise misfit("its observations hold", in_env, f"hold {in_data}")

    values = action_values_of(env.action_space)
    if (values is not None) != spaces.discrete:
        kinds = ("continuous", "discrete")
        raise misfit("its actions are", kinds[values is not None], f"are {kinds[spaces.discrete]}")
    if values and not set(spaces.action_values or ()) <= set(values):
        raise misfit("its actions are", list(values), f"are {list(spaces.action_values or ())}")
    if not values and (size := int(np.prod(env.action_space.shape))) != spaces.action_size:
        raise misfit("its actions have", f"{size} values", f"have {spaces.action_size}")


def env_action(space: Any, action: np.ndarray) -> Any:
    """A policy's action in the type and shape that the environment takes."""
    if hasattr(space, "low"):
        return action.reshape(space.shape).astype(space.dtype).clip(space.low, space.high)
    return int(action)
