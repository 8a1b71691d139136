"""A folder in an object store."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from rlx.core.errors import LostLock, UserError
from rlx.core.storage.bucket import Bucket
from rlx.core.storage.folder import LOCK, Folder
from rlx.core.storage.gcs import GcsBucket
from rlx.core.storage.lease import LEASE_SECONDS, Lease
from rlx.core.storage.s3 import S3Bucket

_STORES: dict[str, type[Bucket]] = {"s3": S3Bucket, "gs": GcsBucket}
_leases: dict[str, Lease] = {}
"""The locks that this process holds, by folder."""


def is_remote(location: str) -> bool:
    return location.startswith(tuple(f"{scheme}://" for scheme in _STORES))


class RemoteFolder(Folder):
    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        self._scheme, _, path = url.partition("://")
        self._bucket_name, _, self.key = path.rstrip("/").partition("/")
        self._prefix = f"{self.key}/" if self.key else ""
        self._written: dict[str, str] = {}
        """The version of each file that this object has written."""

    @property
    def _bucket(self) -> Bucket:
        if not self._bucket_name:
            raise UserError(f"{self._scheme}:// must be followed by a bucket's name.")
        return _STORES[self._scheme](self._bucket_name)

    def read(self, name: str) -> bytes | None:
        return self._bucket.patiently(lambda: self._bucket.get(self._prefix + name))

    def write(self, name: str, content: bytes) -> None:
        """A writer may be suspended after it checks its lock, so it replaces only what it wrote itself."""
        own = self._written.pop(name, None)

        def attempt() -> str | None:
            self.check_lock()
            return self._bucket.put(self._prefix + name, content, own)

        if version := self._bucket.patiently(attempt):
            self._written[name] = version
        elif self.read(name) != content:  # or else the write went through, and was tried again
            raise LostLock(self)

    def delete(self, name: str) -> None:
        def attempt() -> None:
            self.check_lock()
            self._bucket.delete(self._prefix + name)

        self._written.pop(name, None)
        self._bucket.patiently(attempt)

    def names(self) -> list[str]:
        found = self._bucket.patiently(lambda: self._bucket.listing(self._prefix, deep=False))
        names = {key.removeprefix(self._prefix).rstrip("/") for key in (*found.versions, *found.folders)}
        return sorted(names - {""})  # a cloud's console marks a new folder with an empty object

    def objects(self) -> dict[str, str]:
        """The version of the object at this very URL, or else of each one under it, by key."""
        found = self._bucket.patiently(lambda: self._bucket.listing(self.key, deep=True)).versions
        if self.key in found:
            return {self.key: found[self.key]}
        return {key: tag for key, tag in found.items() if key.startswith(self._prefix) and not key.endswith("/")}

    def download(self, into: Path) -> Path:
        """Copy `objects`, and return the path that stands for this URL."""
        top = into / (self.key.rpartition("/")[2] or self._bucket_name)
        for key in self.objects():
            file = top if key == self.key else top / key.removeprefix(self._prefix)
            if not file.resolve().is_relative_to(into.resolve()):
                raise UserError(f"{self} holds the key {key}, which is not a file's name.")
            file.parent.mkdir(parents=True, exist_ok=True)
            self._bucket.patiently(functools.partial(self._bucket.download, key, file))
        return top

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        lease = Lease(self, self._bucket, self._prefix + LOCK)
        with lease.held():
            _leases[self.location] = lease
            try:
                yield
            finally:
                del _leases[self.location]

    def locked(self) -> bool:
        stamp = self._bucket.patiently(lambda: self._bucket.stamp(self._prefix + LOCK))
        return stamp is not None and stamp.age < LEASE_SECONDS

    def check_lock(self) -> None:
        for location, lease in list(_leases.items()):
            if f"{self}/".startswith(f"{location}/"):
                lease.check()
