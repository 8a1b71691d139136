"""A folder on this machine, or on a file system that it mounts."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from rlx.core.errors import RlxError, UserError
from rlx.core.storage.folder import LOCK, Folder
from rlx.core.storage.staging import staged


class LocalFolder(Folder):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.location = self.path.as_posix()  # with forward slashes on Windows too, as in a URL

    @property
    def parent(self) -> "LocalFolder":
        return LocalFolder(self.path.parent)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise RlxError(f"Could not read {self.path / name}: {error.strerror}.") from error

    def write(self, name: str, content: bytes) -> None:
        try:
            with staged(self.path / name) as partial, partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise RlxError(
                f"Could not write {self.path / name}: {error.strerror}. What was saved before is intact; "
                "once the folder can be written, the same command resumes."
            ) from error

    def delete(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def names(self) -> list[str]:
        return sorted(entry.name for entry in self.path.iterdir()) if self.path.is_dir() else []

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        import filelock

        lock = filelock.FileLock(self.path / LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=1)  # outlasts another process's `locked` check
        except filelock.Timeout:
            raise self.busy() from None
        except OSError as error:
            raise UserError(f"Cannot write to {self}: {error.strerror}. Choose another --out.") from error
        try:
            yield
        finally:
            lock.release()

    def locked(self) -> bool:
        import filelock

        try:
            if not (self.path / LOCK).exists():
                return False
            with filelock.FileLock(self.path / LOCK, timeout=0):
                return False
        except filelock.Timeout:
            return True
        except OSError:  # a folder that cannot be read or written has no writer to wait for
            return False
