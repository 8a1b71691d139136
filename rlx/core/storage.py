"""Folders whose files appear whole or not at all."""

import contextlib
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from rlx.core.errors import Busy, RlxError, UserError

LOCK = ".lock"


class Folder(ABC):
    location: str
    """An absolute path or a URL."""

    def __str__(self) -> str:
        return self.location

    def __truediv__(self, name: str) -> "Folder":
        return open_folder(f"{self.location}/{name}")

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Replace a file in one step. If this fails, the old content stays."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def names(self) -> list[str]:
        """The files and folders directly inside."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]:
        """Be the only writer, or raise `Busy`. The lock ends with its process."""

    @abstractmethod
    def locked(self) -> bool: ...

    def busy(self) -> Busy:
        return Busy(f"Another rlx process is writing to {self}. Let it end, or choose another --out.")


class LocalFolder(Folder):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.location = str(self.path)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes) -> None:
        partial = self.path / f".{name}.{uuid.uuid4().hex[:8]}.partial"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path / name)
        except OSError as error:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise RlxError(
                f"Could not write {self.path / name}: {error.strerror}. What was saved before is intact; "
                "once there is room to write, the same command resumes."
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

        if not (self.path / LOCK).exists():
            return False
        try:
            with filelock.FileLock(self.path / LOCK, timeout=0):
                return False
        except filelock.Timeout:
            return True
        except OSError:  # a folder that cannot be written has no writer
            return False


def open_folder(location: str | os.PathLike[str] | Folder) -> Folder:
    if isinstance(location, Folder):
        return location
    if str(location).startswith("s3://"):
        from rlx.core.s3 import S3Folder

        return S3Folder(str(location))
    if "://" in str(location):
        raise UserError(f"rlx cannot use {location}. Give a folder's path, or an s3:// URL.")
    return LocalFolder(location)
