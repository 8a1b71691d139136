"""A scratch home, with Ray and MLflow told to talk to this machine only."""

import os
import shutil
import sys
import tempfile
from pathlib import Path


def isolate():
    """Sets the environment of this process and its children, and returns the scratch home."""
    home = Path(tempfile.mkdtemp(prefix="rlx-"))  # short, because Ray's socket paths are limited
    # Ray asks cloud metadata addresses which cloud it is on, unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    if shutil.which("pyenv"):
        os.environ.setdefault("PYENV_ROOT", str(Path.home() / ".pyenv"))
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "XDG_CACHE_HOME", "XDG_DATA_HOME", "MINARI_DATASETS_PATH"):
        os.environ.pop(name, None)
    os.environ.update(
        HOME=str(home),
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        RLX_CACHE=str(home / "cache"),
        RAY_TMPDIR=str(home),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_MODEL_CATALOG_URI="",
        ORT_DISABLE_TELEMETRY="1",
        DO_NOT_TRACK="true",
        WANDB_MODE="offline",
        HF_HUB_OFFLINE="1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    return home
