"""All that the RLlib adapter and sweeps need of Ray's private names and habits. Check this file against a new Ray."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, utils, worker
from ray._private.node import Node
from ray._private.worker import global_worker
from ray.air._internal import usage
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.utils.checkpoints import Checkpointable
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Experiment, Trial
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


@contextlib.contextmanager
def _replaced(owner: Any, **parts: Any) -> Iterator[None]:
    originals = {name: getattr(owner, name) for name in parts}
    try:
        for name, part in parts.items():
            setattr(owner, name, part)
        yield
    finally:
        for name, part in originals.items():
            setattr(owner, name, part)


def entrypoint_shown_as(command: str) -> contextlib.AbstractContextManager[None]:
    """Ray keeps its driver's command line in the cluster's list of jobs, which every user of the cluster can read."""
    return _replaced(utils, get_entrypoint_name=lambda: command)


def callbacks_uncounted() -> contextlib.AbstractContextManager[None]:
    """Tune imports MLflow and wandb only to name its callbacks in usage statistics, even when those are off."""
    return _replaced(usage, tag_callbacks=lambda _: False)


def starting_actors_kept() -> contextlib.AbstractContextManager[None]:
    """Hand a free actor to a trial that has none, in preference to one whose own actor is starting.

    Tune would end the starting actor. If trials are shorter than its imports, its core then never trains any.
    """
    reuse = TuneController._maybe_reuse_cached_actor

    def reuse_elsewhere(controller: Any, trial: Trial) -> bool:
        actors, launched = controller._trial_to_actor, controller._actor_manager._live_actors_to_ray_actors_resources
        if actors.get(trial) in launched and trial not in controller._resetting_trials:
            waiting = [other for other in controller._staged_trials if actors.get(other) not in launched]
            if waiting:
                if controller._actor_cache.num_cached_objects:
                    reuse(controller, min(waiting, key=controller._trials.index))
                return False
        return reuse(controller, trial)

    return _replaced(TuneController, _maybe_reuse_cached_actor=reuse_elsewhere)


@contextlib.contextmanager
def starting_alone() -> Iterator[None]:
    """For `ray.init`: a node on 127.0.0.1, without the processes that serve a dashboard, an autoscaler and logs."""

    def skip(node: Any, **_: Any) -> None:
        node._webui_url = ""

    with _loopback_only(), _replaced(Node, start_api_server=skip, start_monitor=skip, start_log_monitor=skip):
        yield


@contextlib.contextmanager
def _loopback_only() -> Iterator[None]:
    """Ray's one switch for a node on 127.0.0.1 is read as each process imports it, and this one may have already."""
    name = ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR
    variable, switch = os.environ.get(name), ray_constants.ENABLE_RAY_CLUSTER
    os.environ[name], ray_constants.ENABLE_RAY_CLUSTER = "0", False
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if variable is None else {name: variable})
        ray_constants.ENABLE_RAY_CLUSTER = switch


def started_by_this_process() -> bool:
    """Whether `ray.init` started Ray here, and did not join a cluster."""
    return worker._global_node is not None and worker._global_node.is_head()


def autoscaler_gives_up_on(bundle: Mapping[str, float]) -> bool:
    """Whether the autoscaler calls this demand infeasible, with no node on its way or failing to start.

    It also says so of a demand that only finds the cluster full. Ray's first autoscaler reports nothing here.
    """
    try:
        state = GetClusterStatusReply.FromString(global_worker.gcs_client.get_cluster_status(5)).autoscaling_state
    except ray.exceptions.RayError:
        return False
    if state.pending_instance_requests or state.pending_instances or state.failed_instance_requests:
        return False
    gangs = state.infeasible_gang_resource_requests
    requests = [request for gang in gangs for request in gang.requests]
    requests += [request for gang in gangs for choice in gang.bundle_selectors for request in choice.resource_requests]
    return any(_rounded(request.resources_bundle) == _rounded(bundle) for request in requests)


def _rounded(bundle: Mapping[str, float]) -> dict[str, float]:
    return {name: round(amount, 3) for name, amount in bundle.items()}


def experiment_storage(experiment: Experiment) -> Any:
    return experiment.spec["storage"]


def error_text(trial: Trial) -> str:
    """From the driver's own copy. `Trial.get_error` reads the synced one, which is not there yet."""
    return Path(trial.error_file).read_text("utf-8", errors="replace") if trial.error_file else ""


def slim(trial: Trial, *, keep_result: bool) -> None:
    """Tune holds every trial to the end of the sweep, with running statistics of each of its metrics."""
    record = trial.run_metadata
    record.metric_analysis, record.metric_n_steps = {}, {}
    trial._default_result_or_future = None
    if not keep_result:
        record.last_result = {"done": True}
