"""What rlx asks of an object store."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from rlx.core.storage.outages import patiently

T = TypeVar("T")

ABSENT = ""
"""The version of an object that does not exist."""
CONNECT_SECONDS, READ_SECONDS = 5, 30


class Stamp(NamedTuple):
    version: str
    age: float
    """Seconds since the object was written."""


class Listing(NamedTuple):
    versions: dict[str, str]
    """By key."""
    folders: list[str]


class Bucket(ABC):
    """Each method makes one attempt. It raises `Outage` if another may succeed, and `UserError` for a mistake."""

    server: str
    """The store's name in messages, which differs for each endpoint."""

    @abstractmethod
    def __init__(self, name: str) -> None: ...

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def stamp(self, key: str) -> Stamp | None: ...

    @abstractmethod
    def put(self, key: str, content: bytes, replacing: str | None = None) -> str | None:
        """Returns the new version, or None if `replacing` is given and is not the present one."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """An object that is already gone is no error."""

    @abstractmethod
    def listing(self, prefix: str, *, deep: bool) -> Listing:
        """The objects whose keys start so. Unless `deep`, those with a further `/` are given as folders."""

    @abstractmethod
    def download(self, key: str, file: Path) -> None: ...

    def patiently(self, request: Callable[[], T]) -> T:
        return patiently(request, self.server)
