"""All that the adapter needs of Ray's private names and habits. Check this file against a new Ray."""

import functools
from collections.abc import Callable
from typing import Any

import ray
from ray._private.worker import global_worker
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.utils.checkpoints import Checkpointable
from ray.tune.registry import ENV_CREATOR, _global_registry
from ray.tune.result import TRIAL_INFO

MODEL_CONFIG, BATCH_SIZE_PER_LEARNER = "_model_config", "_train_batch_size_per_learner"
REPLACED_PARTS = (
    "_learner_connector", "_env_to_module_connector", "_module_to_env_connector", "_rl_module_spec", "_learner_class",
)  # fmt: skip
"""The attributes in which a config keeps these options. Their public names have no underscore."""


class ConfigBase(AlgorithmConfig):
    """The config of an algorithm that has no training EnvRunners."""

    def __init__(self, algo_class: type) -> None:
        super().__init__(algo_class)
        self._is_online = False

    def _validate_offline_settings(self) -> None:
        """RLlib would ask for the spaces here. They come from the dataset, as the algorithm is built."""

    def attribute_of(self, key: str) -> str:
        """The attribute that a dict config's key sets."""
        return self._translate_special_keys(key, warn_deprecated=False)


class AlgorithmBase(Algorithm):
    """An algorithm that has no training EnvRunners, and others only if its config `uses_env_runners`."""

    @classmethod
    def _should_create_evaluation_env_runners(cls, eval_config: Any) -> bool:
        return eval_config.uses_env_runners

    def restore_from_path(self, path: Any, *arguments: Any, **options: Any) -> None:
        # Algorithm's own version goes on to sync training EnvRunners.
        super(Algorithm, self).restore_from_path(path, *arguments, **options)

    def call_back(self, hook: str, **arguments: Any) -> None:
        """Call the callbacks' classes and functions."""
        functions = getattr(self.config, f"callbacks_{hook}")
        make_callback(hook, self.callbacks, functions, kwargs={"algorithm": self, **arguments})


def storage_of(trainable: Any) -> Any:
    """Tune's `storage` argument, to pass on to another trainable."""
    return trainable._storage


def comes_from_tune(config: Any) -> bool:
    """Whether a constructor's argument is the config of a Tuner's trial."""
    return isinstance(config, dict) and TRIAL_INFO in config


def in_ray_worker() -> bool:
    return global_worker.mode == ray.WORKER_MODE


def env_creator(env: Any, config: AlgorithmConfig) -> Callable[[Any], Any] | None:
    """For a class, or a name that is registered with Tune. A Gymnasium id has none."""
    if isinstance(env, str) and not _global_registry.contains(ENV_CREATOR, env):
        return None
    return Algorithm._get_env_id_and_creator(env, config)[1]


def wants_component(owner: Checkpointable, name: str, components: Any, not_components: Any) -> bool:
    return owner._check_component(name, components, not_components)


def divert_from_checkpoint(takes: Callable[[Any], bool], opener: Callable[..., Any]) -> None:
    """Let `Algorithm.from_checkpoint` hand some paths to `opener(cls, path, ...)`, for which RLlib has no hook."""
    rllibs = Algorithm.from_checkpoint.__func__

    @functools.wraps(rllibs)
    def from_checkpoint(cls: type, path: Any = None, *arguments: Any, **options: Any) -> Any:
        ours = not (any(arguments) or options.get("filesystem")) and takes(path)
        return opener(cls, path, **options) if ours else rllibs(cls, path, *arguments, **options)

    Algorithm.from_checkpoint = classmethod(from_checkpoint)
