"""RLlib's `AlgorithmConfig`, read as settings of rlx's config tree."""

import dataclasses
import os
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.offline.offline_data import OfflineData

from rlx.algorithms import registry
from rlx.config.code import import_named
from rlx.config.files import dotted
from rlx.config.loading import build_config, for_actions, without_credentials
from rlx.config.tree import SHORTHANDS, Config
from rlx.core.errors import ConfigError, suggest
from rlx.rllib.learner import EngineLearner
from rlx.rllib.module import PolicyModule

_KEYS = {
    "input_": "data.path",
    "lr": "hp.learning_rate",
    "gamma": "train.discount",
    "train_batch_size": "train.batch_size",
    "_train_batch_size_per_learner": "train.batch_size",
    "seed": "train.seeds",
    "seeds": "train.seeds",
    "total_train_steps": "train.total_train_steps",
    "update_rate": "train.update_rate",
    "evaluation_duration": "eval.n_eval_episodes",
}
"""Attributes and the keys they set. Hyperparameters are attributes too, under their own names."""

_UNSUPPORTED = (
    "grad_clip", "num_epochs", "minibatch_size", "_learner_connector", "_env_to_module_connector",
    "_module_to_env_connector", "clip_rewards", "normalize_actions", "evaluation_parallel_to_training",
    "offline_evaluation_interval", "_rl_module_spec", "_learner_class",
)  # fmt: skip
"""RLlib's options that would change what is learned, and that the engine would not follow."""


class NoRayData(OfflineData):
    """The engine reads the data. Leaving out `super().__init__` keeps Ray Data from starting."""

    def __init__(self, config: AlgorithmConfig) -> None:
        self.config = config


class RlxConfig(AlgorithmConfig):
    algorithm_name: ClassVar[str]
    algorithm_class: ClassVar[Any]
    imports: tuple[str, ...] = ()
    """Where a worker finds a user's algorithm."""
    scripted: ClassVar[tuple[Any, ...]] = ()
    """Engine classes defined in the main script, which a worker cannot import."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or self.algorithm_class())
        self._is_online = False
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
        rlx_options = (*self._hyperparameters(), "seeds", "total_train_steps", "update_rate", "updates_per_iteration")
        for name in rlx_options:
            if name in options:
                self.given = (*self.given, name) if options[name] is not None else self.given
                setattr(self, name, options.pop(name))
        for name in options:
            if not hasattr(self, name):
                raise ConfigError(f"Unknown option {name}. {suggest(name, [*rlx_options, 'lr', 'gamma'])}")
        return super().training(**options)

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
            elif hasattr(self, self._translate_special_keys(key, warn_deprecated=False)) or key.startswith("__"):
                plain[key] = value
            else:
                raise ConfigError(f"Unknown key {key}. {suggest(key, [k for k in vars(self) if k[0] != '_'])}")
        return super().update_from_dict(plain)

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "input_":  # RLlib takes a Path for "not offline"
            value = value[0] if isinstance(value, list) and len(value) == 1 else value
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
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
        keys = {**_KEYS, **{name: f"hp.{name}" for name in self._hyperparameters()}}
        changed = {
            key: getattr(self, name)
            for name, key in keys.items()
            if name in self.given or _differs(self, defaults, name)
        }
        refused = [name.lstrip("_") for name in _UNSUPPORTED if _differs(self, defaults, name)]
        model = dict(self._model_config) if isinstance(self._model_config, dict) else {"model_config": None}
        if "fcnet_hiddens" in model:
            changed.setdefault("hp.hidden_sizes", model.pop("fcnet_hiddens"))
        if self.evaluation_duration_unit != "episodes" and not self.evaluation_num_env_runners:
            refused.append("evaluation_duration_unit")
        if refused or model:
            raise ConfigError(f"rlx's engine does not follow RLlib's {', '.join([*refused, *model])}.")
        if self.num_learners > 1:
            raise ConfigError("num_learners must be 0 or 1. To train more at once, give more seeds, or use Tune.")
        if isinstance(self.env, str):
            changed["env.external.env_name"] = self.env
            changed["env.external.env_kwargs"] = dict(self.env_config) or self.settings.get(
                "env.external.env_kwargs", {}
            )
        imports = {"imports": self.imports} if self.imports else {}
        return [imports, self.settings, changed, {"model.model_name": self.algorithm_name}]

    def validate(self) -> None:
        engine = self.engine_config()
        if self.uses_env_runners and (
            len(engine.train.seeds) > 1 or engine.data.history > 1 or engine.data.sees_previous_actions
        ):
            raise ConfigError(
                "RLlib's EnvRunners score one policy that keeps no state. "
                "With several seeds, data.history or previous actions, leave evaluation to rlx."
            )
        super().validate()

    @property
    def uses_env_runners(self) -> bool:
        return bool(self.evaluation_num_env_runners or self.custom_evaluation_function)

    def _validate_offline_settings(self) -> None:
        """RLlib would ask for the spaces here. They come from the dataset, as the algorithm is built."""

    def get_default_learner_class(self) -> type:
        return EngineLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=PolicyModule, model_config=self.policy_config)


def _differs(config: RlxConfig, defaults: RlxConfig, name: str) -> bool:
    value, default = getattr(config, name), getattr(defaults, name)
    comparable = isinstance(value, int | float | str | tuple | dict)
    return value is not default and (default is None or not comparable or value != default)
