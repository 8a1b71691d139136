"""The config object that a D2C script passes around and edits, and the registries of the types that it names."""

import contextlib
import inspect
import logging
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from rlx.config import d2c_keys
from rlx.config.code import import_named
from rlx.config.files import dotted
from rlx.config.tree import ModelSettings
from rlx.core.errors import ConfigError, suggest
from rlx.core.spaces import layout_of
from rlx.envs.actions import env_action_bounds
from rlx.envs.making import EnvPlan, reference_scores

log = logging.getLogger("rlx")

CKPT_DIRS = {"d": "dynamics", "b": "behavior", "q": "q", "vae_s": "vae_s", "agent": "agent"}
"""By phase, how its keys `train.X_ckpt_name` and `train.X_ckpt_dir` begin."""


class Section(dict[str, Any]):
    """A dictionary whose keys are also attributes, at any depth."""

    def __init__(self, tree: Mapping[str, Any] | None = None) -> None:
        for key, value in (tree or {}).items():
            self[key] = value

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, Section(value) if isinstance(value, Mapping) else value)

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]

    def put(self, key: str, value: Any) -> None:
        """Set a dotted key. A dictionary replaces all that was under it."""
        name, _, rest = key.partition(".")
        if not rest:
            self[name] = value
            return
        if not isinstance(self.get(name), Section):
            self[name] = self.get(name) if isinstance(self.get(name), Mapping) else {}
        self[name].put(rest, value)


class ScriptConfig:
    def __init__(self, app_config: Any, model_config: Section, work_dir: Path, experiment_type: str) -> None:
        self.app_config, self.model_config = app_config, model_config
        self._work_dir, self._experiment_type = work_dir, experiment_type
        self._derived: dict[str, Any] = {}
        self._noted: set[str] = set()
        self._probed: tuple[EnvPlan, int, Any] | None = None

    def note(self, text: str) -> None:
        """Each thing is said once, though the config is read at every step of a script."""
        if text not in self._noted:
            self._noted.add(text)
            log.warning(text)

    def app(self, name: str) -> Any:
        return getattr(self.app_config, name, None)

    def _given(self, key: str, default: Any = None) -> Any:
        value: Any = self.model_config
        for name in key.split("."):
            value = value.get(name) if isinstance(value, Mapping) else None
        return default if value is None else value

    @property
    def is_application(self) -> bool:
        return self._experiment_type == "application" or self._given("train.data_loader_name") == "app"

    def current(self) -> dict[str, Any]:
        """Every value by dotted key. One that was derived follows edits to its sources, until it is itself edited."""
        stale = [key for key, value in self._derived.items() if self._given(key) is value]
        for key in stale:
            self.model_config.put(key, None)
        found = {**self._spaces(), **self._paths()}
        self._derived = {key: value for key, value in found.items() if self._given(key) is None}
        for key, value in self._derived.items():
            self.model_config.put(key, value)
        self.model_config.put("train.device", self._device())
        return dict(dotted(self.model_config))

    def _device(self) -> str:
        given = self._given("train.device", "auto")
        name = f"cuda:{given}" if isinstance(given, int) else str(given)
        if name.startswith("cuda") and not torch.cuda.is_available():
            self.note(f"train.device is {name}, but this machine has no GPU, so the CPU is used.")
            return "cpu"
        return name

    def env_plan(self) -> EnvPlan:
        name = self._given(d2c_keys.ENV_NAME)
        if not isinstance(name, str):
            raise ConfigError(f"A benchmark needs a Gymnasium id in {d2c_keys.ENV_NAME}, which is {name}.")
        if d2c_keys.todays_id(name) != name:
            self.note(d2c_keys.retired_note(name))
        kwargs, steps = self._given("env.external.env_kwargs", {}), self._given("eval.max_episode_steps")
        return EnvPlan.named(d2c_keys.todays_id(name), kwargs=dict(kwargs), max_episode_steps=steps)

    def env_spaces(self) -> tuple[int, Any]:
        """The size of the benchmark's observations, and its actions' low and high."""
        plan = self.env_plan()
        if self._probed is None or self._probed[0] != plan:
            imports = self._given("imports", ())
            import_named((imports,) if isinstance(imports, str) else tuple(imports))
            with contextlib.closing(plan.make()) as env:
                size, bounds = sum(part.size for part in layout_of(env.observation_space)), env_action_bounds(env)
            if bounds is None:
                raise ConfigError(f"{plan.id} has discrete actions, and D2C's are continuous. Use rlx.train.")
            self._probed = (plan, size, bounds)
        return self._probed[1:]

    def _spaces(self) -> dict[str, Any]:
        scores, free = None, (-math.inf, math.inf)
        if self.is_application:
            if missing := [name for name in ("state_indices", "action_indices") if self.app(name) is None]:
                raise ConfigError(f"An application needs app_config.{missing[0]}: the positions of those columns.")
            spaces = {
                kind: (
                    len(self.app(f"{kind}_indices")),
                    *((0.0, 1.0) if self.app(f"{kind}_scaler") == "min_max" else free),
                )
                for kind in ("state", "action")
            }
        else:
            size, (low, _) = self.env_spaces()
            spaces = {"state": (size, *free), "action": (len(low), -1.0, 1.0)}
            scores = reference_scores(self.env_plan().id)
        found = {
            f"env.basic_info.{kind}_{name}": value
            for kind, values in spaces.items()
            for name, value in zip(("dim", "min", "max"), values, strict=True)
        }
        ends = zip(("min", "max"), scores or (None, None), strict=True)
        return found | {f"env.external.score_norm_{end}": score for end, score in ends}

    def _paths(self) -> dict[str, Any]:
        def text(key: str, default: Any) -> str:
            return str(self._given(key, default))

        root, found = self.model_dir(), {}
        model = text("model.model_name", ModelSettings.model_name)
        if self.is_application:
            root /= model
        else:
            named = {key: value for key in d2c_keys.DATA_NAME if (value := self._given(key)) is not None}
            file = Path(d2c_keys.named_file({d2c_keys.DATA_NAME[-1]: "data", **named}))
            root = root.joinpath(*file.parts[1:3], model, f"{self._given(d2c_keys.ENV_NAME)}_{file.name}")
            if d2c_keys.DATA_NAME[-1] in named:
                found[d2c_keys.FILES] = str(self._work_dir / file)
        folders = {"d": f"dynamics/{text('env.learned.dynamic_module_type', 'prob')}", "q": "Q"}
        for phase, word in CKPT_DIRS.items():
            path = root / folders.get(phase, word) / text(f"train.{word}_ckpt_name", phase)
            seed_folder = f"seed{text('train.seed', 0)}/agent" if phase == "agent" else ""
            found[f"train.{word}_ckpt_dir"] = str(path / seed_folder)
        return found

    def model_dir(self) -> Path:
        return self._work_dir / str(self._given("train.model_dir", "models"))

    def ckpt_dir(self, phase: str) -> str:
        return str(self.current()[f"train.{CKPT_DIRS[phase]}_ckpt_dir"])

    def eval_dir(self) -> Path:
        return Path(f"{self.ckpt_dir('agent')}_{self._given('eval.log_dir', 'eval')}").expanduser()


class TypeRegistry(dict[str, Any]):
    """Classes by their `TYPE`, as D2C's `register_*` functions keep them."""

    def __init__(self, what: str, reserved: tuple[str, ...] = ()) -> None:
        self._what, self._reserved = what, reserved

    def register(self, cls: Any) -> Any:
        """Gives the class back, so that it also serves as a decorator."""
        name = getattr(cls, "TYPE", None)
        if not isinstance(name, str):
            raise ConfigError(f"{cls.__name__} needs a name, in the class attribute TYPE.")
        if name in self._reserved or self.setdefault(name, cls) is not cls:
            raise ConfigError(f"There is already a {self._what} named {name}. Give {cls.__name__} another TYPE.")
        return cls

    def __missing__(self, name: str) -> Any:
        raise ConfigError(f"There is no {self._what} named {name!r}. {suggest(str(name), self)}")


def call(function: Callable[..., Any], what: str, arguments: dict[str, Any]) -> Any:
    """Arguments that do not fit are the user's mistake."""
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        names = ", ".join(inspect.signature(function).parameters)
        raise ConfigError(f"{what}: {error}. It takes {names}.") from error
    return function(**arguments)
