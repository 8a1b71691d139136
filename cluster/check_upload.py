"""Refuses a current folder that is too large for Ray's dashboard, which would answer its upload with a traceback."""

import logging
import os
import sys
from pathlib import Path

import yaml
from ray._private import ray_constants
from ray._private.runtime_env import packaging

_ZIP_ENTRY_BYTES = 76
"""Ray's archive is not compressed. Each entry adds its headers, which hold its name twice."""


def uploaded_sizes(runtime_env: Path) -> dict[Path, int]:
    """What each file takes in the upload, by Ray's own rules of what to leave out."""
    here, sizes = Path.cwd(), {}
    own = yaml.safe_load(runtime_env.read_text()).get("excludes") or []

    def count(path: Path) -> None:
        if path.is_file():
            name = path.relative_to(here)
            sizes[name] = path.stat().st_size + _ZIP_ENTRY_BYTES + 2 * len(os.fsencode(name))

    packaging._dir_travel(
        here,
        [packaging._get_excludes(here, [*ray_constants.get_runtime_env_default_excludes(), *own])],
        count,
        include_gitignore=os.environ.get(ray_constants.RAY_RUNTIME_ENV_IGNORE_GITIGNORE) != "1",
        logger=logging.Logger("quiet", logging.ERROR),
    )
    return sizes


def main(runtime_env: str) -> int:
    sizes, limit = uploaded_sizes(Path(runtime_env)), ray_constants.DASHBOARD_CLIENT_MAX_SIZE
    if sum(sizes.values()) < limit:
        return 0
    largest = ", ".join(f"{name} ({sizes[name] / 2**20:,.1f} MiB)" for name in sorted(sizes, key=sizes.get)[:-4:-1])
    print(
        f"error: This folder would upload {sum(sizes.values()) / 2**20:,.1f} MiB, and Ray's dashboard takes "
        f"{limit // 2**20} MiB. Its largest files are {largest}. Keep datasets on shared storage, and name what the "
        "job does not need in .gitignore or .rayignore.",
        file=sys.stderr,
    )
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
