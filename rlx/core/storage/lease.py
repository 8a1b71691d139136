"""A lock in an object store: an object that its owner keeps rewriting, each time only if it is still its own."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

from rlx.core.errors import LostLock, RlxError
from rlx.core.storage.bucket import ABSENT, Bucket
from rlx.core.storage.folder import Folder
from rlx.core.storage.outages import last_failure

_BEAT_SECONDS = 2
LEASE_SECONDS = 12
"""A lock that has not been renewed for this long is a dead writer's, unless the store was failing."""
_SAFE_SECONDS = LEASE_SECONDS / 2
"""No one takes a lock without seeing it unchanged for this long, so its owner may write for as long."""


class Lease:
    def __init__(self, folder: Folder, bucket: Bucket, key: str) -> None:
        self._folder, self._bucket, self._key = folder, bucket, key
        self._owner, self._renewing = uuid.uuid4().hex, threading.Lock()
        self._version, self._lost = ABSENT, False
        self._renewed = 0.0  # by the wall clock, which runs on while a laptop sleeps

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Raises `Busy` if another process is renewing the lock."""
        self._version = self._vacant_version()
        self._bucket.patiently(self._renew)
        if self._lost:
            raise self._folder.busy()
        ended = threading.Event()
        heart = threading.Thread(target=self._keep, args=(ended,), daemon=True)
        heart.start()
        try:
            yield
        finally:
            ended.set()
            heart.join()
            with contextlib.suppress(RlxError):  # it lapses by itself
                self._bucket.patiently(self._release)

    def check(self) -> None:
        """Raise `LostLock` unless the lock is this process's, with time to spare."""
        if not self._lost and abs(time.time() - self._renewed) > _SAFE_SECONDS:
            self._bucket.patiently(self._renew)
        if self._lost:
            raise LostLock(self._folder)

    def _vacant_version(self) -> str:
        """An old lock is watched too, since an outage that has just ended may have kept its owner away."""
        first = stamp = self._bucket.patiently(lambda: self._bucket.stamp(self._key))
        if first is None:
            return ABSENT
        lapses = time.monotonic() + max(_SAFE_SECONDS, LEASE_SECONDS - max(0, first.age))
        while stamp and time.monotonic() < max(lapses, last_failure() + _SAFE_SECONDS):
            time.sleep(0.5)
            stamp = self._bucket.patiently(lambda: self._bucket.stamp(self._key))
            if stamp and stamp.version != first.version:
                raise self._folder.busy()
        return stamp.version if stamp else ABSENT

    def _keep(self, ended: threading.Event) -> None:
        while not (ended.wait(_BEAT_SECONDS) or self._lost):
            with contextlib.suppress(RlxError):  # an outage: try again at the next beat
                self._renew()

    def _is_ours(self) -> bool:
        return (self._bucket.get(self._key) or b"").startswith(self._owner.encode())

    def _renew(self) -> None:
        with self._renewing:
            began, content = time.time(), f"{self._owner} {uuid.uuid4().hex}".encode()
            while (version := self._bucket.put(self._key, content, self._version)) is None:
                # A renewal whose answer was lost leaves a version that is not known here.
                stamp = self._bucket.stamp(self._key)
                if stamp is None or stamp.version == self._version or not self._is_ours():
                    self._lost = True
                    return
                self._version = stamp.version
            self._version, self._renewed = version, began

    def _release(self) -> None:
        if not self._lost and self._is_ours():
            self._bucket.delete(self._key)
