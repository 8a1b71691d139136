"""Making Gymnasium environments, and their reference scores."""

import contextlib
import dataclasses
import importlib
import json
from dataclasses import dataclass, field
from typing import Any

from rlx.core.errors import ConfigError, suggest
from rlx.core.imports import import_installed, load_module, name_function
from rlx.core.records import digest
from rlx.envs import given
from rlx.envs.task_view import TaskView

DEFAULT_TIME_LIMIT = 1000
"""For an environment that has no limit of its own, and might never end an episode."""
_USERS = "user"
"""The entry point of a wrapper that the user's settings name."""
_RENDERING = ("RecordVideo", "HumanRendering", "RenderCollection")
"""Wrappers that change no step, and would open windows or write files wherever a dataset says."""
_D4RL = {
    "Hopper": (-20.272305, 3234.3),
    "HalfCheetah": (-280.178953, 12135.0),
    "Walker2d": (1.629008, 4592.3),
    "Ant": (-325.6, 3879.7),
    "AdroitHandPen": (96.262799, 3076.8331017826877),
    "AdroitHandHammer": (-274.856578, 12794.134825156867),
    "AdroitHandDoor": (-56.512833, 2880.5693087298737),
    "AdroitHandRelocate": (-6.425911, 4233.877797728884),
}
"""The returns that D4RL scores as 0 and 100 (from its `infos.py`)."""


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

    @property
    def kind(self) -> str:
        """A key shared by plans that differ only in their task, and so can share environments."""
        return digest(dataclasses.asdict(dataclasses.replace(self, task=None)))

    def with_task(self, task: dict[str, float]) -> "EnvPlan":
        """A copy with these task parameters changed."""
        return dataclasses.replace(self, task=(self.task or {}) | task) if task else self

    @classmethod
    def named(cls, id: str, **fields: Any) -> "EnvPlan":
        """For an id that the user gives, and so trusts if it has the form `module:Name-v0`."""
        name_function(id)
        return cls(id=id, **fields)

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> "EnvPlan":
        """From a dataset's metadata. The id must be registered already, or by an installed package."""
        module, _, name = str(spec["id"]).rpartition(":")
        wrappers = [w for w in spec.get("additional_wrappers") or () if w.get("name") not in _RENDERING]
        wrappers = [
            w | {"entry_point": None} if w.get("entry_point") == _USERS else w for w in wrappers
        ]  # data is no code
        task_kwargs = next((w["kwargs"] for w in wrappers if w.get("entry_point") == "rlx.envs.tasks:Tasks"), None)
        return cls(
            id=name,
            kwargs={key: value for key, value in (spec.get("kwargs") or {}).items() if key != "render_mode"},
            max_episode_steps=spec.get("max_episode_steps"),
            wrappers=tuple(w for w in wrappers if not str(w.get("entry_point")).startswith("rlx.envs.")),
            package=(module or str(spec.get("entry_point"))).partition(":")[0].partition(".")[0],
            task=task_kwargs and task_kwargs["task"],
            observe_task=bool(task_kwargs and task_kwargs["observe"]),
        )

    def spec(self) -> dict[str, Any] | None:
        """The inverse of `from_spec`. None if plain data cannot describe it, as when a class or a factory makes it."""
        if self.registration() is None or any(wrapper["entry_point"] == _USERS for wrapper in self.wrappers):
            return None
        with contextlib.closing(self.make()) as env:
            return spec_of(env)

    def task_view(self) -> TaskView:
        with contextlib.closing(self.make()) as env:
            return env.view

    def registration(self) -> Any:
        """Gymnasium's `EnvSpec` for the id, or None. It imports installed packages only."""
        import gymnasium

        module, _, name = self.id.rpartition(":")
        if name.startswith("rlx/"):
            importlib.import_module("rlx.envs.cheetah")
        if name not in gymnasium.registry and (package := module or self.package):
            import_installed(package)
        versions = [known for known in gymnasium.registry if name in (known, known.rpartition("-v")[0])]
        return gymnasium.registry[versions[-1]] if versions else None

    def make(self) -> Any:
        env = self._unwrapped()
        for wrapper in self.wrappers:
            env = _wrap(env, wrapper)
        if self.has_tasks:
            from rlx.envs.tasks import Tasks

            return Tasks(with_time_limit(env), self.task, self.observe_task)
        return with_time_limit(env)

    def _unwrapped(self) -> Any:
        import gymnasium

        module, _, name = self.id.rpartition(":")
        kwargs = dict(self.kwargs)
        limit = kwargs.pop("max_episode_steps", None)
        limit = self.max_episode_steps or limit
        if self.id.startswith(given.PREFIX):
            return _from_factory(self.id, given.find(self.id), kwargs, limit)
        if self.registration() is None and module:
            factory = getattr(load_module(module, "The environment's id"), name, None)
            if self.registration() is None and callable(factory):
                return _from_factory(self.id, factory, kwargs, limit)
        try:
            return gymnasium.make(name, max_episode_steps=limit, **kwargs)
        except (gymnasium.error.Error, ImportError, TypeError, OSError) as error:
            hint = f" It comes from {self.package}: install that, or name it with --imports." if self.package else ""
            raise ConfigError(f"The environment {self.id} cannot be made: {error}{hint}") from error


def _from_factory(name: str, factory: Any, kwargs: dict[str, Any], limit: int | None) -> Any:
    """`factory` may be an instance."""
    import gymnasium

    from rlx.envs.wrappers import Borrowed

    if given.is_instance(factory) and kwargs:
        raise ConfigError(
            "env_kwargs cannot change an environment that is already made. Pass a function that makes it."
        )
    try:
        env = Borrowed(factory) if given.is_instance(factory) else factory(**kwargs)
    except Exception as error:
        raise ConfigError(f"The environment {name} cannot be made: {type(error).__name__}: {error}") from error
    if not given.is_instance(env):
        raise ConfigError(f"{name} must make one Gymnasium environment, but gives a {type(env).__name__}.")
    _refuse_running_statistics(env)
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


def _refuse_running_statistics(env: Any) -> None:
    while hasattr(env, "env") and given.is_instance(env):
        if type(env).__name__ in ("NormalizeObservation", "NormalizeReward"):
            raise ConfigError(
                f"{type(env).__name__} keeps statistics that neither evaluation nor the saved policy would have. "
                "Scale by fixed numbers, as TransformObservation and TransformReward do."
            )
        env = env.env


def make_env(name: str, task: dict[str, float] | None = None, *, observe_task: bool = False, **kwargs: Any) -> Any:
    """A Gymnasium environment with `sample_tasks`, `set_task` and `task`. `kwargs` go to `gymnasium.make`."""
    limit = kwargs.pop("max_episode_steps", None)
    return EnvPlan.named(
        name, kwargs=kwargs, max_episode_steps=limit, task=task or {}, observe_task=observe_task
    ).make()


def spec_of(env: Any) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, TypeError):
        return env.spec and json.loads(env.spec.to_json())
    return None


def with_time_limit(env: Any) -> Any:
    from gymnasium.wrappers import TimeLimit

    return env if time_limit(env) else TimeLimit(env, DEFAULT_TIME_LIMIT)


def time_limit(env: Any) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def wrapper_plan(written: str | dict[str, Any]) -> dict[str, Any]:
    """From an item of `env.external.wrappers`: a name, or `{class: NAME}` with the wrapper's arguments."""
    import gymnasium

    kwargs = {"class": written} if isinstance(written, str) else dict(written)
    name = str(kwargs.pop("class", ""))
    if ":" in name or name.startswith(given.PREFIX):
        return {"name": name, "entry_point": _USERS, "kwargs": kwargs}
    if name not in (known := gymnasium.wrappers.__all__):
        raise ConfigError(
            f"Gymnasium has no wrapper {name!r}. {suggest(name, known)} Write your own as file.py:Class, and one with "
            "arguments as {class: NAME, ARGUMENT: VALUE}."
        )
    return {"name": name, "entry_point": f"gymnasium.wrappers:{name}", "kwargs": kwargs}


def _wrap(env: Any, wrapper: dict[str, Any]) -> Any:
    import gymnasium

    name, known = wrapper["name"], str(wrapper.get("entry_point")).startswith("gymnasium.wrappers")
    if wrapper.get("entry_point") == _USERS:
        module, _, attribute = name.rpartition(":")
        wrap = getattr(load_module(module, "env.external.wrappers"), attribute, None) if module else given.find(name)
    elif known and hasattr(gymnasium.wrappers, name) and wrapper.get("kwargs") is not None:
        wrap = getattr(gymnasium.wrappers, name)
    else:
        raise ConfigError(f"The data was logged through the wrapper {name}, which rlx cannot rebuild.")
    try:
        wrapped = wrap(env, **wrapper["kwargs"])  # type: ignore[misc]
    except Exception as error:
        raise ConfigError(f"The wrapper {name} cannot be applied: {type(error).__name__}: {error}") from error
    if not given.is_instance(wrapped):
        raise ConfigError(f"The wrapper {name} must return an environment, but gives a {type(wrapped).__name__}.")
    if wrapper["entry_point"] in (
        _USERS,
        f"gymnasium.wrappers:{name}",
    ):  # and not one that a dataset was logged through
        _refuse_running_statistics(wrapped)
    return wrapped


def reference_scores(env_id: str) -> tuple[float, float] | None:
    return _D4RL.get(env_id.partition("-")[0])


def normalized_score(value: float, reference: tuple[float, float]) -> float:
    return 100 * (value - reference[0]) / (reference[1] - reference[0])
