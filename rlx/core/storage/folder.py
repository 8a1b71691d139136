"""What rlx asks of any place that it stores files in."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from rlx.core.errors import Busy

LOCK = ".lock"


class Folder(ABC):
    location: str
    """An absolute path or a URL."""

    @abstractmethod
    def __init__(self, location: str) -> None: ...

    def __str__(self) -> str:
        return self.location

    @property
    def parent(self) -> "Folder":
        return type(self)(self.location.rpartition("/")[0] or "/")

    def __truediv__(self, name: str) -> "Folder":
        return type(self)(f"{self.location}/{name}")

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

    def check_lock(self) -> None:  # noqa: B027
        """Raise `LostLock` if this process held a lock over this folder, and another has taken it."""

    def busy(self) -> Busy:
        return Busy(f"Another rlx process is writing to {self}. Let it end, or choose another --out.")
