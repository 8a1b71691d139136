"""A bucket on Google Cloud Storage, or on an emulator of it (set STORAGE_EMULATOR_HOST)."""

import contextlib
import functools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlx.core.errors import RlxError, UserError
from rlx.core.storage.bucket import CONNECT_SECONDS, READ_SECONDS, Bucket, Listing, Stamp
from rlx.core.storage.outages import NoAnswer, Outage

_ONCE: dict[str, Any] = {"retry": None, "timeout": (CONNECT_SECONDS, READ_SECONDS)}
_MISSING, _CHANGED = 404, 412


@functools.cache
def _client(endpoint: str | None) -> Any:
    """The library reads the endpoint itself."""
    try:
        from google.auth.exceptions import GoogleAuthError
        from google.cloud import storage
    except ImportError as error:
        raise UserError(
            "gs:// needs google-cloud-storage. Install rlx with its extra: pip install 'path/to/rlx[gcs]'."
        ) from error
    try:
        return storage.Client(project=None)
    except GoogleAuthError as error:
        raise UserError(f"Cannot use Google Cloud Storage: {error}") from error


class GcsBucket(Bucket):
    """An object's version is its generation."""

    def __init__(self, name: str) -> None:
        endpoint = os.environ.get("STORAGE_EMULATOR_HOST")
        client = _client(endpoint)
        try:
            self._bucket = client.bucket(name)
        except ValueError as error:
            raise UserError(f"gs://{name}: {error}") from error
        self.server = f"Google Cloud Storage at {endpoint}" if endpoint else "Google Cloud Storage"

    @contextlib.contextmanager
    def _explained(self, key: str, *expected: int) -> Iterator[None]:
        """An error with one of the expected statuses just ends the block."""
        import requests
        import urllib3
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.cloud.storage.exceptions import DataCorruption

        place = f"gs://{self._bucket.name}/{key}"
        try:
            yield
        except GoogleAPICallError as error:
            status = error.code or 0
            if status in (408, 429) or (status >= 500 and status != 501):
                raise Outage(f"{place}: {error}") from error
            if status not in expected or "bucket does not exist" in str(error):
                raise (UserError if status in (400, 401, 403, 404) else RlxError)(f"{place}: {error}") from error
        except (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError, TransportError) as error:
            raise NoAnswer(f"{place}: {error}") from error
        except DataCorruption as error:
            raise Outage(f"{place}: {error}") from error
        except GoogleAuthError as error:
            raise (Outage if error.retryable else UserError)(f"{place}: {error}") from error

    def get(self, key: str) -> bytes | None:
        with self._explained(key, _MISSING):
            return self._bucket.blob(key).download_as_bytes(**_ONCE)
        return None

    def stamp(self, key: str) -> Stamp | None:
        """The age is by this machine's clock, since the library does not pass on the server's."""
        with self._explained(key, _MISSING):
            blob = self._bucket.blob(key)
            blob.reload(**_ONCE)
            return Stamp(str(blob.generation), time.time() - blob.updated.timestamp())
        return None

    def put(self, key: str, content: bytes, replacing: str | None = None) -> str | None:
        generation = None if replacing is None else int(replacing or 0)  # 0 stands for no object
        with self._explained(key, _CHANGED):
            blob = self._bucket.blob(key)
            blob.upload_from_string(content, "application/octet-stream", if_generation_match=generation, **_ONCE)
            return str(blob.generation)
        return None

    def delete(self, key: str) -> None:
        with self._explained(key, _MISSING):
            self._bucket.delete_blob(key, **_ONCE)

    def listing(self, prefix: str, *, deep: bool) -> Listing:
        with self._explained(prefix):
            blobs = self._bucket.list_blobs(prefix=prefix, delimiter=None if deep else "/", **_ONCE)
            versions = {blob.name: str(blob.generation) for blob in blobs}
        return Listing(versions, sorted(blobs.prefixes))

    def download(self, key: str, file: Path) -> None:
        with self._explained(key):
            self._bucket.blob(key).download_to_filename(str(file), **_ONCE)
