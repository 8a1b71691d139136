"""Joining a Ray cluster, or starting Ray on this machine."""

import contextlib
import copy
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from typing import Any

from rlx.config.sweep import Resources
from rlx.core.credentials import redact
from rlx.core.errors import RlxError
from rlx.core.garbage import importing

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
_ALONE: dict[str, Any] = {
    "include_dashboard": False,
    "object_store_memory": 200 * 2**20,
    "_system_config": {
        # Tune's actors have an environment of their own, so they never take a worker that was started ahead.
        "enable_worker_prestart": False,
        "prestart_worker_first_driver": False,
        "enable_metrics_collection": False,
        "preload_python_modules": ["rlx.tune.worker_start"],
    },
}
"""The options of a Ray that serves one sweep."""


@contextlib.contextmanager
def sweep_environment() -> Iterator[None]:
    """Only while the sweep lasts, so that a Tuner of the user's own still has its logs and its Ctrl-C."""
    added = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@contextlib.contextmanager
def connected(resources: Resources) -> Iterator[None]:
    """Join the cluster at RAY_ADDRESS, which a Ray job sets. Without one, start Ray for this sweep alone."""
    with importing():
        import ray

        from rlx.rllib.ray_internals import entrypoint_shown_as, started_by_this_process, starting_alone
        from rlx.tune.capacity import require_room_here

    if ray.is_initialized():
        if started_by_this_process():
            require_room_here(resources)
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    alone = _ALONE if address == "local" else {}
    command = shlex.join(map(redact, sys.orig_argv))
    try:
        with entrypoint_shown_as(command), starting_alone() if alone else contextlib.nullcontext():
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False, **copy.deepcopy(alone))
    except ConnectionError as error:
        raise RlxError(f"Cannot reach the Ray cluster at RAY_ADDRESS={address}: {error}") from error
    try:
        if alone:  # a cluster may still grow
            require_room_here(resources)
        yield
    finally:
        ray.shutdown()
