"""A bucket on S3, or on a server that speaks its protocol (set AWS_ENDPOINT_URL)."""

import contextlib
import email.utils
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlx.core.errors import RlxError, UserError
from rlx.core.storage.bucket import ABSENT, CONNECT_SECONDS, READ_SECONDS, Bucket, Listing, Stamp
from rlx.core.storage.outages import NoAnswer, Outage

_PASSING = ("RequestTimeout", "SlowDown", "ConditionalRequestConflict", "IncompleteBody", "InternalError", "BadDigest")


@functools.cache
def _client(endpoint: str | None) -> Any:
    """boto3 reads the endpoint itself. Its own retries are off, since they leave out a reply's body."""
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError
    except ImportError as error:
        raise UserError("s3:// needs boto3. Install rlx with its extra: pip install 'path/to/rlx[s3]'.") from error
    once = {"mode": "standard", "total_max_attempts": 1}
    try:
        return boto3.Session().client(
            "s3", config=Config(retries=once, connect_timeout=CONNECT_SECONDS, read_timeout=READ_SECONDS)
        )
    except (ValueError, BotoCoreError) as error:
        raise UserError(f"Cannot use S3: {error}") from error


class S3Bucket(Bucket):
    def __init__(self, name: str) -> None:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        self._name, self._s3 = name, _client(endpoint)
        self.server = f"S3 at {endpoint}" if endpoint else "S3"

    @contextlib.contextmanager
    def _explained(self, key: str, *expected: str) -> Iterator[None]:
        """An error with one of the expected codes just ends the block."""
        import urllib3
        from boto3.exceptions import RetriesExceededError
        from botocore import exceptions, parsers

        place = f"s3://{self._name}/{key}"
        try:
            yield
        except exceptions.ClientError as error:
            code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
            # botocore reads half of an error's XML as an error that has no code but its status.
            kind = error.response["ResponseMetadata"]["HTTPHeaders"].get("content-type", "")
            cut = code == str(status) and "xml" in kind and error.operation_name != "HeadObject"
            if cut or code in _PASSING or status in (408, 429) or (status >= 500 and status != 501):
                raise Outage(f"{place}: {error}") from error
            if code not in expected:
                raise (UserError if status in (401, 403, 404) else RlxError)(f"{place}: {error}") from error
        except (exceptions.ConnectionError, exceptions.HTTPClientError, parsers.ResponseParserError) as error:
            raise NoAnswer(f"{place}: {error}") from error
        except (
            exceptions.IncompleteReadError,
            exceptions.FlexibleChecksumError,
            urllib3.exceptions.HTTPError,
            RetriesExceededError,
        ) as error:
            raise Outage(f"{place}: {error}") from error
        except (exceptions.NoCredentialsError, exceptions.ParamValidationError) as error:
            raise UserError(f"{place}: {error}") from error
        except exceptions.BotoCoreError as error:
            raise RlxError(f"{place}: {error}") from error

    def get(self, key: str) -> bytes | None:
        with self._explained(key, "NoSuchKey"):
            return self._s3.get_object(Bucket=self._name, Key=key)["Body"].read()
        return None

    def stamp(self, key: str) -> Stamp | None:
        """The age is by the server's own clock. A HEAD request would not tell a missing bucket from a missing key."""
        with self._explained(key, "NoSuchKey"):
            found = self._s3.get_object(Bucket=self._name, Key=key)
            found["Body"].close()
            now = email.utils.parsedate_to_datetime(found["ResponseMetadata"]["HTTPHeaders"]["date"])
            return Stamp(found["ETag"], (now - found["LastModified"]).total_seconds())
        return None

    def put(self, key: str, content: bytes, replacing: str | None = None) -> str | None:
        condition = {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"} if replacing == ABSENT else {}
        with self._explained(key, *("PreconditionFailed", "NoSuchKey") if condition else ()):
            return self._s3.put_object(Bucket=self._name, Key=key, Body=content, **condition)["ETag"]
        return None

    def delete(self, key: str) -> None:
        with self._explained(key):
            self._s3.delete_object(Bucket=self._name, Key=key)

    def listing(self, prefix: str, *, deep: bool) -> Listing:
        query = {"Bucket": self._name, "Prefix": prefix} | ({} if deep else {"Delimiter": "/"})
        with self._explained(prefix):
            pages = list(self._s3.get_paginator("list_objects_v2").paginate(**query))
        return Listing(
            {item["Key"]: item["ETag"] for page in pages for item in page.get("Contents", ())},
            [item["Prefix"] for page in pages for item in page.get("CommonPrefixes", ())],
        )

    def download(self, key: str, file: Path) -> None:
        with self._explained(key):
            self._s3.download_file(self._name, key, str(file))
