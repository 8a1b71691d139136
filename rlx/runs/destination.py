"""Where the results of a run or a sweep go."""

import os
import re
from pathlib import Path

from rlx.core.errors import UserError
from rlx.core.storage import Folder, open_folder


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def out_folder(out: str | os.PathLike[str] | None, default_name: str) -> Folder:
    location = os.fspath(out) if out is not None else f"runs/{slug(default_name)}"
    if in_ray_job() and "://" not in location and not Path(location).expanduser().is_absolute():
        raise UserError(
            "A Ray job's working folder is deleted when the job ends, and results there with it. "
            "Give an --out that is an absolute path, or remote."
        )
    return open_folder(location)


def slug(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:100] or "run"
