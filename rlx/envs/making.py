"""Making Gymnasium environments, and their reference scores."""

import contextlib
import dataclasses
import importlib
import json
from dataclasses import dataclass, field
from typing import Any

from rlx.core.errors import ConfigError
from rlx.core.imports import import_installed, load_module, name_function
from rlx.core.records import digest

DEFAULT_TIME_LIMIT = 1000
"""For an environment that has no limit of its own, and might never end an episode."""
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

    def spec(self) -> dict[str, Any]:
        """The inverse of `from_spec`."""
        with contextlib.closing(self.make()) as env:
            return json.loads(env.spec.to_json())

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
        import gymnasium

        module, _, name = self.id.rpartition(":")
        if self.registration() is None and module:
            load_module(module, "The environment's id")
        try:
            env = gymnasium.make(name, max_episode_steps=self.max_episode_steps, **self.kwargs)
        except (gymnasium.error.Error, ImportError, TypeError, OSError) as error:
            hint = f" It comes from {self.package}: install that, or name it with --imports." if self.package else ""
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
    return EnvPlan.named(
        name, kwargs=kwargs, max_episode_steps=limit, task=task or {}, observe_task=observe_task
    ).make()


def with_time_limit(env: Any) -> Any:
    from gymnasium.wrappers import TimeLimit

    return env if env.spec and env.spec.max_episode_steps else TimeLimit(env, DEFAULT_TIME_LIMIT)


def _wrap(env: Any, wrapper: dict[str, Any]) -> Any:
    import gymnasium

    known = str(wrapper.get("entry_point")).startswith("gymnasium.wrappers")
    if not (known and hasattr(gymnasium.wrappers, wrapper["name"]) and wrapper.get("kwargs") is not None):
        raise ConfigError(f"The data was logged through the wrapper {wrapper['name']}, which rlx cannot rebuild.")
    return getattr(gymnasium.wrappers, wrapper["name"])(env, **wrapper["kwargs"])


def reference_scores(env_id: str) -> tuple[float, float] | None:
    return _D4RL.get(env_id.partition("-")[0])


def normalized_score(value: float, reference: tuple[float, float]) -> float:
    return 100 * (value - reference[0]) / (reference[1] - reference[0])
