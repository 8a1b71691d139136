"""RLlib's `AlgorithmConfig`, read as settings of rlx's config tree."""

import dataclasses
import inspect
import math
import os
from collections.abc import Iterable
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.offline.offline_data import OfflineData

from rlx.algorithms import registry
from rlx.config.code import import_named
from rlx.config.files import dotted
from rlx.config.hints import alike
from rlx.config.loading import build_config, for_actions, without_credentials
from rlx.config.tree import SHORTHANDS, Config
from rlx.config.values import checked
from rlx.core.errors import ConfigError, suggest
from rlx.jobs.online import OnlineJob
from rlx.jobs.resolving import job_class
from rlx.rllib.callbacks import refuse_silent_callbacks
from rlx.rllib.learner import EngineLearner
from rlx.rllib.module import PolicyModule
from rlx.rllib.options import NETWORKS, OPTIONS, Same, model_entries, rule_for, translate, unscheduled
from rlx.rllib.ray_internals import BATCH_SIZE_PER_LEARNER, MODEL_CONFIG, REPLACED_PARTS, ConfigBase

_KEYS = {
    "lr": "hp.learning_rate",
    "gamma": "train.discount",
    "train_batch_size": "train.batch_size",
    BATCH_SIZE_PER_LEARNER: "train.batch_size",
    "seed": "train.seeds",
    "seeds": "train.seeds",
    "total_train_steps": "train.total_train_steps",
    "update_rate": "train.update_rate",
    "evaluation_duration": "eval.n_eval_episodes",
}
"""Attributes and the keys they set. Hyperparameters are attributes too, under their own names."""

_PPO = {"model.model_name": "ppo"}
_RLX_OPTIONS = ("seeds", "total_train_steps", "update_rate", "updates_per_iteration")
_RLLIB_OPTIONS = tuple(inspect.signature(AlgorithmConfig.training).parameters)[1:]
_UNSUPPORTED = (
    "clip_rewards", "normalize_actions", "evaluation_parallel_to_training", "offline_evaluation_interval", "optimizer",
    "learner_config_dict", *REPLACED_PARTS,
)  # fmt: skip
"""RLlib's options that would change what is learned, and that the engine would not follow."""


class NoRayData(OfflineData):
    """The engine reads the data. Leaving out `super().__init__` keeps Ray Data from starting."""

    def __init__(self, config: AlgorithmConfig) -> None:
        self.config = config


class RlxConfig(ConfigBase):
    algorithm_name: ClassVar[str]
    algorithm_class: ClassVar[Any]
    imports: tuple[str, ...] = ()
    """Where a worker finds a user's algorithm."""
    scripted: ClassVar[tuple[Any, ...]] = ()
    """Engine classes defined in the main script, which a worker cannot import."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or self.algorithm_class())
        self.offline_data_class = NoRayData
        self.normalize_actions, self.clip_actions, self.explore = False, True, False
        self.log_sys_usage = False
        self.lr = self.seeds = None
        self.train_batch_size = 256
        self.total_train_steps, self.update_rate = 1_000_000, 0.005
        self.updates_per_iteration = 1000
        self.settings: dict[str, Any] = {}
        self.given: tuple[str, ...] = ()
        """Options passed to `training`, which win over a preset even at their default values."""
        self.policy_config: dict[str, Any] = {}
        """Set as the algorithm is built: what its RLModule is made from."""
        self._load_code()
        for name, default in self._hyperparameters().items():
            setattr(self, name, default)
        for name in OPTIONS:
            if not hasattr(self, name) and isinstance(rule_for(name, self.algorithm_name), Same):
                setattr(self, name, None)
        if self.algorithm_name == "ppo":
            usual = self._hyperparameters()
            self.num_epochs, self.train_batch_size = usual["epochs"], usual["rollout_length"]

    def _load_code(self) -> None:
        for engine in self.scripted:
            registry.register(engine)
        if self.algorithm_name not in registry.names():
            import_named(self.imports)

    def _hyperparameters(self) -> dict[str, Any]:
        """Each hyperparameter's default, or None if a shorthand sets it or it depends on the form."""
        each = [dataclasses.asdict(form.Params()) for form in registry.forms(self.algorithm_name).values()]
        usual = {
            name: default
            for name, default in each[0].items()
            if all(form.get(name) == default for form in each) and not name.endswith(SHORTHANDS)
        }
        return {**dict.fromkeys([*SHORTHANDS, *(name for form in each for name in form)]), **usual}

    def training(self, **options: Any) -> Self:
        """RLlib's arguments, the algorithm's hyperparameters, and `seeds`, `total_train_steps`,
        `update_rate`, `updates_per_iteration` and `settings` (any keys of rlx's config tree)."""
        self.settings = {**self.settings, **dict(dotted(options.pop("settings", {})))}
        own = (*self._hyperparameters(), *_RLX_OPTIONS)
        known = (*own, *OPTIONS, *NETWORKS, *_RLLIB_OPTIONS, "clip_actions")
        for name in options:
            if name not in known:
                raise ConfigError(f"Unknown option {name}. {self._hint(name, known)}")
        self.given += tuple(name for name, value in options.items() if value is not None and name not in self.given)
        for name in [name for name in options if name in own or name not in _RLLIB_OPTIONS]:
            setattr(self, MODEL_CONFIG if name == "model_config" else name, options.pop(name))
        return super().training(**options)

    def _hint(self, name: str, known: Iterable[str]) -> str:
        fitting = [each for each in known if each not in OPTIONS or rule_for(each, self.algorithm_name)]
        own = f"{self.algorithm_name}'s own are {', '.join(self._hyperparameters())}."
        return suggest(name, alike(name, fitting)) or own

    def update_from_dict(self, config_dict: dict[str, Any]) -> Self:
        """RLlib takes any key in silence, so that a misspelt one would sweep nothing. Here it is refused."""
        plain = {}
        for key, value in config_dict.items():
            if "." in key or key in ("hp", "data", "train", "eval", "online", "imports"):
                self.training(settings={key: value})
            elif key == "settings":
                self.training(settings=value)
            elif key == "assignment" and value is None:  # in checkpoints of format 1
                continue
            elif key == "model_config":
                self.rl_module(model_config=value)
            elif (name := self.attribute_of(key)) in ("model", "optimizer"):  # `training` would count them as given
                setattr(self, name, {**getattr(self, name), **value})
            elif hasattr(self, name) or name in OPTIONS or name in NETWORKS or key.startswith("__"):
                plain[key] = value
            else:
                known = [name for name in (*vars(self), *OPTIONS, *NETWORKS) if name[0] != "_"]
                raise ConfigError(f"Unknown key {key}. {self._hint(key, known)}")
        return super().update_from_dict(plain)

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "input_":  # RLlib takes a Path for "not offline"
            value = [_path(each) for each in value] if isinstance(value, list | tuple) else _path(value)
            value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if key == MODEL_CONFIG and isinstance(value, DefaultModelConfig):  # Tune finds search spaces only in a dict
            value = model_entries(value, self.algorithm_name)
        if key == "settings":  # RLlib pickles and logs every attribute
            value = without_credentials(dict(dotted(value)))
        elif key in ("input_", "env_config"):
            without_credentials({key: value})
        super().__setattr__(key, value)

    def engine_config(self, discrete: bool | None = None) -> Config:
        form = {} if discrete is None else for_actions(discrete)
        return build_config(*self.layers(), form)

    def layers(self) -> list[dict[str, Any]]:
        """`settings`, and over them every attribute that differs from its default."""
        defaults = type(self)()
        changed = self._changed_keys(defaults)
        if _differs(self, defaults, "input_"):
            several = isinstance(self.input_, list) and self.input_
            changed |= {"data.path": several[0], "data.mix": several[1:]} if several else {"data.path": self.input_}
        refused = [name.lstrip("_") for name in _UNSUPPORTED if _differs(self, defaults, name)]
        if self.evaluation_duration_unit != "episodes" and not self.evaluation_num_env_runners:
            refused.append("evaluation_duration_unit")
        if refused:
            raise ConfigError(f"rlx's engine does not follow RLlib's {', '.join(refused)}.")
        if self.num_learners > 1:
            raise ConfigError("num_learners must be 0 or 1. To train more at once, give more seeds, or use Tune.")
        if isinstance(self.env, str):
            changed["env.external.env_name"] = self.env
            changed["env.external.env_kwargs"] = dict(self.env_config) or self.settings.get(
                "env.external.env_kwargs", {}
            )
        imports = {"imports": self.imports} if self.imports else {}
        return [imports, self.settings, changed, {"model.model_name": self.algorithm_name}]

    def _own_keys(self) -> dict[str, str]:
        return {**_KEYS, **{name: f"hp.{name}" for name in self._hyperparameters()}}

    def _changed_keys(self, defaults: "RlxConfig") -> dict[str, Any]:
        """From rlx's own attributes, and from those that RLlib's algorithms have."""

        def is_set(name: str) -> bool:
            return getattr(self, name, None) is not None and (name in self.given or _differs(self, defaults, name))

        own = self._own_keys()
        names = {key: name for name, key in own.items() if is_set(name) or _differs(self, defaults, name)}
        changed = {key: getattr(self, name) for key, name in names.items()}
        unscheduled("lr", self.lr)
        if self.algorithm_name == "ppo" and "train.batch_size" in changed:  # RLlib's PPO calls a rollout its batch
            steps, envs = changed.pop("train.batch_size"), build_config(self.settings, _PPO).online.num_envs
            changed.setdefault("hp.rollout_length", math.ceil(checked("train_batch_size", int, steps) / envs))

        options = {
            name: getattr(self, name)
            for name in (*OPTIONS, *NETWORKS)
            if name not in (*own, "model_config") and is_set(name)
        }
        options["model_config"] = getattr(self, MODEL_CONFIG)
        options["model"] = {name: value for name, value in self.model.items() if value != defaults.model.get(name)}
        for name, value in options.items():
            for key, meant in translate(name, value, self.algorithm_name).items():
                if name in NETWORKS:
                    changed.setdefault(key, meant)
                elif changed.setdefault(key, meant) != meant:
                    raise ConfigError(f"{name} and {names[key]} both set {key}, to different values. Give one of them.")
        return changed

    def showing(self, engine: Config) -> Self:
        """Set the attributes to a stored run's values, for those who read them."""
        flat = engine.flat()
        for name, key in self._own_keys().items():
            if key in flat and name not in ("seed", BATCH_SIZE_PER_LEARNER):
                setattr(self, name, flat[key])
        return self

    def validate(self) -> None:
        if not self.policy_config:  # else the algorithm has checked it, or it comes from a checkpoint
            self.check()
        super().validate()

    def check(self) -> None:
        """Refuse all that rlx would not follow."""
        engine = self.engine_config()
        refuse_silent_callbacks(self, online=job_class(engine) is OnlineJob)
        if (self.get_evaluation_config_object() or self).explore:
            raise ConfigError(
                "rlx scores policies as they are deployed, so an evaluation cannot explore. "
                "Set evaluation_config={'explore': False}."
            )
        if self.uses_env_runners and (
            len(engine.train.seeds) > 1 or engine.data.history > 1 or engine.data.sees_previous_actions
        ):
            raise ConfigError(
                "RLlib's EnvRunners score one policy that keeps no state. "
                "With several seeds, data.history or previous actions, leave evaluation to rlx."
            )
        if self.uses_env_runners and registry.main_form(name := engine.model.model_name).has_memory():
            raise ConfigError(
                f"RLlib's EnvRunners never reset a policy, and {name} has memory. Leave evaluation to rlx."
            )

    @property
    def uses_env_runners(self) -> bool:
        return bool(self.evaluation_num_env_runners or self.custom_evaluation_function)

    def get_default_learner_class(self) -> type:
        return EngineLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=PolicyModule, model_config=self.policy_config)


def _path(source: Any) -> Any:
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    return source.removeprefix("local://") if isinstance(source, str) else source


def _differs(config: RlxConfig, defaults: RlxConfig, name: str) -> bool:
    value, default = getattr(config, name), getattr(defaults, name, None)
    comparable = isinstance(value, int | float | str | tuple | dict)
    return value is not default and (default is None or not comparable or value != default)
