"""Starting the tracking process. The command line starts it early, so that its imports overlap with torch's."""

import atexit
import os
import subprocess
import sys

_DEFAULTS = {
    # MLflow's own retries hold one call for minutes when the server is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "WANDB_ERROR_REPORTING": "false",
    "OMP_NUM_THREADS": "1",
}
_early: list[subprocess.Popen[str]] = []


def start_early() -> None:
    _early.append(follower_process())
    atexit.register(lambda: _early.pop().kill() if _early else None)


def follower_process() -> subprocess.Popen[str]:
    """A process of `rlx.tracking.follower` that is waiting for its orders."""
    if _early:
        return _early.pop()
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "rlx.tracking.follower"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        encoding="utf-8",
        env={**_DEFAULTS, **os.environ},
        start_new_session=True,  # out of Ctrl-C's reach
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same, on Windows
    )
