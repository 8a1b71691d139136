"""All that a sweep does through Ray's private names. Check each against a new version of Ray."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray.tune import Trainable
    from ray.tune.experiment import Experiment, Trial


@contextlib.contextmanager
def entrypoint_shown_as(command: str) -> Iterator[None]:
    """Ray keeps its driver's command line in the cluster's list of jobs, which every user of the cluster can read."""
    from ray._private import utils

    original = utils.get_entrypoint_name
    utils.get_entrypoint_name = lambda: command
    try:
        yield
    finally:
        utils.get_entrypoint_name = original


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Ray's one switch for a node on 127.0.0.1 is read as each process imports it, and this one may have already."""
    from ray._private import ray_constants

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
    from ray._private import worker

    return worker._global_node is not None and worker._global_node.is_head()


def autoscaler_gives_up_on(bundle: Mapping[str, float]) -> bool:
    """Whether the autoscaler calls this demand infeasible, with no node on its way or failing to start.

    It also says so of a demand that only finds the cluster full. Ray's first autoscaler reports nothing here.
    """
    import ray
    from ray._private.worker import global_worker
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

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


def experiment_storage(experiment: "Experiment") -> Any:
    return experiment.spec["storage"]


def trainable_storage(trainable: "Trainable") -> Any:
    return trainable._storage


def error_text(trial: "Trial") -> str:
    """From the driver's own copy. `Trial.get_error` reads the synced one, which is not there yet."""
    return Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""


def slim(trial: "Trial", *, keep_result: bool) -> None:
    """Tune holds every trial to the end of the sweep, with running statistics of each of its metrics."""
    record = trial.run_metadata
    record.metric_analysis, record.metric_n_steps = {}, {}
    trial._default_result_or_future = None
    if not keep_result:
        record.last_result = {"done": True}
