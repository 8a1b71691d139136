"""A new file or folder, which appears whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rlx.core.errors import UserError


def new_path(name: str) -> Path:
    if "://" in name:
        raise UserError(f"--out must be a path on this machine, and {name} is not.")
    path = Path(name).expanduser().absolute()
    if os.path.lexists(path):
        raise UserError(f"{path} exists already. Delete it, or choose another --out.")
    return path


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` if the block ends well."""
    try:
        nearest = next(folder for folder in path.parents if folder.exists())
        with tempfile.TemporaryDirectory(prefix=".rlx-partial-", dir=nearest) as scratch:
            yield Path(scratch, path.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, path.name).rename(new_path(str(path)))
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}. Choose another --out.") from error
