"""A folder on S3, or on a server that speaks its protocol (set AWS_ENDPOINT_URL)."""

import contextlib
import email.utils
import functools
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlx.core.errors import LostLock, RlxError, UserError
from rlx.core.storage.folder import LOCK, Folder

_BEAT_SECONDS = 2
_LEASE_SECONDS = 12
"""A lock that has not been renewed for this long is a dead writer's."""
_TAKEN = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_leases: dict[str, "_Lease"] = {}
"""The locks that this process holds, by folder."""


@functools.cache
def _client() -> Any:
    try:
        import boto3
        from botocore.config import Config
    except ImportError as error:
        raise UserError("s3:// needs boto3. Install rlx with its extra: pip install 'path/to/rlx[s3]'.") from error
    return boto3.client("s3", config=Config(retries={"mode": "standard", "max_attempts": 5}))


class S3Folder(Folder):
    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        self._bucket, _, self._key = self.location.removeprefix("s3://").partition("/")
        self._prefix = f"{self._key}/" if self._key else ""
        self._written: dict[str, str] = {}
        """The ETag of each file that this object has written."""

    @contextlib.contextmanager
    def _s3(self, *expected: str) -> Iterator[Any]:
        """The client. An error with one of the expected codes just ends the block."""
        client = _client()
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

        try:
            yield client
        except ClientError as error:
            code = error.response["Error"]["Code"]
            if code not in expected:
                mistake = code in ("NoSuchBucket", "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch")
                raise (UserError if mistake else RlxError)(f"{self}: {error}") from error
        except (NoCredentialsError, ParamValidationError) as error:
            raise UserError(f"{self}: {error}") from error
        except BotoCoreError as error:
            raise RlxError(f"{self}: {error}") from error

    def read(self, name: str) -> bytes | None:
        with self._s3("NoSuchKey") as s3:
            return s3.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].read()
        return None

    def write(self, name: str, content: bytes) -> None:
        """A writer may be suspended after it checks its lock, so it replaces only what it wrote itself."""
        self.check_lock()
        condition = {"IfMatch": self._written.pop(name)} if name in self._written else {}
        with self._s3(*_TAKEN if condition else ()) as s3:
            reply = s3.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=content, **condition)
            self._written[name] = reply["ETag"]
            return
        if self.read(name) != content:  # or else the write went through, and was tried again
            raise LostLock(self)

    def delete(self, name: str) -> None:
        self.check_lock()
        self._written.pop(name, None)
        with self._s3() as s3:
            s3.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def check_lock(self) -> None:
        for location, lease in list(_leases.items()):
            if f"{self}/".startswith(f"{location}/"):
                lease.check()

    def _pages(self, **query: str) -> list[dict[str, Any]]:
        with self._s3() as s3:
            return list(s3.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, **query))

    def names(self) -> list[str]:
        pages = self._pages(Prefix=self._prefix, Delimiter="/")
        keys = [item["Key"] for page in pages for item in page.get("Contents", ())]
        keys += [item["Prefix"] for page in pages for item in page.get("CommonPrefixes", ())]
        return sorted(key.removeprefix(self._prefix).rstrip("/") for key in keys)

    def objects(self) -> dict[str, str]:
        """The ETag of the object at this very URL, or else of each one under it, by key."""
        found = {
            item["Key"]: item["ETag"] for page in self._pages(Prefix=self._key) for item in page.get("Contents", ())
        }
        if self._key in found:
            return {self._key: found[self._key]}
        return {key: tag for key, tag in found.items() if key.startswith(self._prefix) and not key.endswith("/")}

    def download(self, into: Path) -> Path:
        """Copy `objects`, and return the path that stands for this URL."""
        top = into / (self._key.rpartition("/")[2] or self._bucket)
        for key in self.objects():
            file = top if key == self._key else top / key.removeprefix(self._prefix)
            if not file.resolve().is_relative_to(into.resolve()):
                raise UserError(f"{self} holds the key {key}, which is not a file's name.")
            file.parent.mkdir(parents=True, exist_ok=True)
            with self._s3() as s3:
                s3.download_file(self._bucket, key, str(file))
        return top

    def _lease(self) -> tuple[str, bool] | None:
        """The lock's ETag, and whether it is fresh by the server's own clock."""
        with self._s3("NoSuchKey") as s3:
            found = s3.get_object(Bucket=self._bucket, Key=self._prefix + LOCK)
            found["Body"].close()
            now = email.utils.parsedate_to_datetime(found["ResponseMetadata"]["HTTPHeaders"]["date"])
            return found["ETag"], (now - found["LastModified"]).total_seconds() < _LEASE_SECONDS
        return None

    def _renew(self, owner: str, tag: str | None) -> str | None:
        """Write the lock if it is still the one with this ETag. Returns the new ETag, or None if it is not."""
        condition = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        with self._s3(*_TAKEN) as s3:
            body = f"{owner} {uuid.uuid4().hex}".encode()
            return s3.put_object(Bucket=self._bucket, Key=self._prefix + LOCK, Body=body, **condition)["ETag"]
        return None

    def locked(self) -> bool:
        return (lease := self._lease()) is not None and lease[1]

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        first = lease = self._lease()
        while lease and lease[1]:  # its writer either renews it, or has died
            time.sleep(0.5)
            lease = self._lease()
            if lease and first and lease[0] != first[0]:
                raise self.busy()
        held, ended = _Lease(self, lease[0] if lease else None), threading.Event()
        heart = threading.Thread(target=held.keep, args=(ended,), daemon=True)
        heart.start()
        _leases[self.location] = held
        try:
            yield
        finally:
            ended.set()
            heart.join()
            with contextlib.suppress(RlxError):
                if held.is_ours():
                    self.delete(LOCK)
            del _leases[self.location]


class _Lease:
    """A lock on S3 that this process holds for as long as it keeps renewing it."""

    def __init__(self, folder: S3Folder, dead_tag: str | None) -> None:
        self._folder, self._owner, self._renewing = folder, uuid.uuid4().hex, threading.Lock()
        self._lost, self._renewed = False, time.time()  # the wall clock runs on while a laptop sleeps
        self._tag = folder._renew(self._owner, dead_tag)
        if self._tag is None:
            raise folder.busy()

    def is_ours(self) -> bool:
        return (self._folder.read(LOCK) or b"").startswith(self._owner.encode())

    def keep(self, ended: threading.Event) -> None:
        while not (ended.wait(_BEAT_SECONDS) or self._lost):
            with contextlib.suppress(RlxError):  # an outage: try again at the next beat
                self._renew()

    def check(self) -> None:
        """Raise `LostLock` unless the lock is this process's, with time to spare."""
        if not self._lost and abs(time.time() - self._renewed) > _LEASE_SECONDS / 2:
            self._renew()
        if self._lost:
            raise LostLock(self._folder)

    def _renew(self) -> None:
        with self._renewing:
            began = time.time()
            tag = self._folder._renew(self._owner, self._tag)
            # A renewal whose answer was lost leaves an ETag that is not known here.
            if tag is None and (lease := self._folder._lease()) and self.is_ours():
                tag = self._folder._renew(self._owner, lease[0])
            if tag is None:
                self._lost = True
            else:
                self._tag, self._renewed = tag, began
