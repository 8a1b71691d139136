"""Joining a Ray cluster, or starting Ray on this machine."""

import contextlib
import logging
import os
import shlex
import sys
from collections.abc import Iterator

from rlx.config.sweep import Resources
from rlx.core.credentials import redact
from rlx.core.errors import ConfigError, RlxError

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would start each worker in a fresh environment that may lack Ray itself.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # rlx keeps its own records, stops on Ctrl-C itself, and reports its own progress.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "TUNE_WARN_THRESHOLD_S": "60",
    "RAY_AIR_NEW_OUTPUT": "0",
}
"""Defaults for the process's environment. Some are read as Ray is imported."""


def set_environment() -> None:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)


@contextlib.contextmanager
def connected(resources: Resources) -> Iterator[None]:
    """Join the cluster at RAY_ADDRESS, which a Ray job sets. Without one, start Ray for this sweep alone."""
    import ray

    if ray.is_initialized():
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    alone = {"include_dashboard": False, "object_store_memory": 200 * 2**20} if address == "local" else {}
    try:
        with _redacted_command_line(), _loopback_only() if alone else contextlib.nullcontext():
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False, **alone)
    except ConnectionError as error:
        raise RlxError(f"Cannot reach the Ray cluster at RAY_ADDRESS={address}: {error}") from error
    try:
        have = ray.cluster_resources()
        for name, wanted in (("cpu", resources.cpu), ("gpu", resources.gpu)):
            if alone and wanted > have.get(name.upper(), 0):  # a cluster may still grow
                raise ConfigError(
                    f"resources.{name} is {wanted:g}, but this machine has {have.get(name.upper(), 0):g}."
                )
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _redacted_command_line() -> Iterator[None]:
    """Ray keeps its driver's command line in the cluster's list of jobs, which every user of the cluster can read."""
    from ray._private import utils

    original = utils.get_entrypoint_name
    utils.get_entrypoint_name = lambda: shlex.join(map(redact, sys.orig_argv))
    try:
        yield
    finally:
        utils.get_entrypoint_name = original


@contextlib.contextmanager
def _loopback_only() -> Iterator[None]:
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
