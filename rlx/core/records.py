"""Versioned JSON: the form of everything that rlx stores besides arrays."""

import functools
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from rlx.core.errors import UserError

T = TypeVar("T")


def encode(record: Mapping[str, Any], version: int) -> bytes:
    return json.dumps({"format": version, **record}, indent=1).encode()


def decode(content: bytes, version: int, where: object) -> dict[str, Any]:
    """The record, without its format number. One from a later rlx is refused."""
    try:
        record = json.loads(content)
        found = int(record.pop("format"))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{where} is damaged, or was not written by rlx.") from error
    refuse_later(found, version, where)
    return record


def refuse_later(found: int, version: int, where: object, error: type[UserError] = UserError) -> None:
    if found > version:
        raise error(f"{where} has format {found}, and this rlx reads up to {version}. Upgrade rlx.")


def digest(value: Any) -> str:
    """A stable name for JSON-like content."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def without_password(uri: str) -> str:
    """A URI that is safe to store and to show."""
    return re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", uri)


def parse(kind: type[T], value: Any) -> T:
    """Plain data as the given type, such as a dataclass. Raises ValueError if it does not fit."""
    return _adapter(kind).validate_python(value)  # type: ignore[arg-type]


@functools.cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
