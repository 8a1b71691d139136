"""Taking a tracked policy back out of MLflow."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from typing import TypeVar

from rlx.core.credentials import redact
from rlx.core.errors import UserError
from rlx.runs.run_folder import RECORD

T = TypeVar("T")


def fetched(location: T) -> T | str:
    """For runs:/ and models:/, a copy of the run's folder, which lasts as long as this process. Else the location."""
    if not (isinstance(location, str) and location.startswith(("runs:/", "models:/"))):
        return location
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    import mlflow

    if not (mlflow.is_tracking_uri_set() or Path("mlflow.db").exists()):  # MLflow would make an empty store here
        raise UserError(
            f"To open {location}, name its store: set MLFLOW_TRACKING_URI, or call mlflow.set_tracking_uri."
        )
    uri = location.rstrip("/")
    uri += "/policy" if uri.startswith("runs:/") and uri.count("/") == 1 else ""
    atexit.register(shutil.rmtree, scratch := tempfile.mkdtemp(prefix="rlx-policy-"), ignore_errors=True)
    try:
        folder = mlflow.artifacts.download_artifacts(uri, dst_path=scratch)
    except (mlflow.MlflowException, OSError) as error:
        raise UserError(
            f"MLflow did not give {uri}: {redact(' '.join(str(error).split())).rstrip('.')}. "
            "A run and each of its seeds have a policy once they end; a sweep has none."
        ) from None
    if not Path(folder, RECORD).exists():
        raise UserError(f"{uri} is no policy that rlx tracked. An exported model opens with mlflow.pyfunc.load_model.")
    return folder
