"""Writing a file or a folder so that it appears whole or not at all."""

import contextlib
import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from rlx.core.errors import RlxError, UserError

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_ADVICE = "Make room, or choose another --out."


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A hidden path to write a file or a folder at. It replaces `path` if the block ends well."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        _replace(partial, path)
    finally:
        _remove(partial)


def _replace(partial: Path, path: Path) -> None:
    """Windows replaces neither an empty folder, nor a file while a reader such as the tracker has it open."""
    if partial.is_dir() and path.is_dir():
        path.rmdir()
    for _ in range(40 if os.name == "nt" else 0):
        with contextlib.suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(0.05)
    partial.replace(path)


def new_path(name: str) -> Path:
    """The place that a user's --out names, if it is on this machine and free."""
    if "://" in name:
        raise UserError(f"--out must be a path on this machine, and {name} is not.")
    path = Path(name).expanduser().absolute()
    if os.path.lexists(path):
        raise UserError(f"{path} exists already. Delete it, or choose another --out.")
    return path


@contextlib.contextmanager
def staged_output(path: Path, expected_bytes: int = 0) -> Iterator[Path]:
    """`staged`, for a user's --out: it overwrites nothing, explains disk errors, and clears up after killed writers."""
    import filelock

    made = [folder for folder in path.parents if not os.path.lexists(folder)]
    try:
        _remove_abandoned(path.parent)
        with staged(path) as partial:
            if expected_bytes > (free := shutil.disk_usage(path.parent).free):
                raise RlxError(
                    f"{path} would take about {expected_bytes / 1e6:,.1f} MB, and its disk has {free / 1e6:,.1f} MB "
                    f"free. {_ADVICE}"
                )
            try:
                with filelock.FileLock(f"{partial}.lock"):
                    yield partial
            finally:
                _remove(Path(f"{partial}.lock"))
            if not path.is_dir():  # a folder is replaced only if it is empty
                new_path(str(path))
    except OSError as error:
        if error.errno in _DISK_FAULTS:
            raise RlxError(f"Could not write {path}: {error.strerror}. {_ADVICE}") from error
        raise UserError(f"Cannot write {path}: {error.strerror or error}. Choose another --out.") from error
    finally:
        for folder in made:
            with contextlib.suppress(OSError):  # it holds the output
                folder.rmdir()


def _remove_abandoned(folder: Path) -> None:
    """A living writer holds its lock."""
    import filelock

    for lock in folder.glob(".*.partial.lock"):
        with contextlib.suppress(OSError):  # it is another user's, or is locked: filelock's Timeout is an OSError
            with filelock.FileLock(lock, timeout=0):
                _remove(lock.with_suffix(""))
            _remove(lock)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()
