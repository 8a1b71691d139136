"""Versioned JSON: the form of everything that rlx stores besides arrays."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from rlx.core.errors import Damaged, UserError
from rlx.core.storage import Folder

T = TypeVar("T")
Migration = Callable[[dict[str, Any], int], dict[str, Any]]
"""From a record's fields and their earlier version, to the fields of today's version."""


def encode(record: Any, version: int) -> bytes:
    """A dataclass as JSON, with its format's version."""
    return json.dumps({"format": version, **dataclasses.asdict(record)}, indent=1).encode()


def decode(record_type: type[T], content: bytes, version: int, where: object, migrate: Migration | None = None) -> T:
    """The inverse of `encode`. A record from an earlier rlx is migrated, and one from a later rlx is refused."""
    try:
        fields = json.loads(content)
        found = int(fields.pop("format"))
        if found <= version:
            record = parse(record_type, migrate(fields, found) if migrate and found < version else fields)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise Damaged(f"{where} is damaged. Run the command that wrote it again, to repair it.") from None
    refuse_later(found, version, where)
    return record


class RecordFile(Generic[T]):
    """A record in a folder, with a hidden spare copy from which the folder's next writer repairs it."""

    def __init__(
        self, folder: Folder, name: str, record_type: type[T], version: int, migrate: Migration | None = None
    ) -> None:
        self._folder, self._name, self._spare = folder, name, f".{name}.spare"
        self._record_type, self._version, self._migrate = record_type, version, migrate

    def exists(self) -> bool:
        return any(self._folder.read(name) is not None for name in (self._name, self._spare))

    def read(self, *, or_spare: bool = False) -> T | None:
        """The record, or None if none was ever written."""
        try:
            record = self._read(self._name)
            if record is None and self._folder.read(self._spare) is not None:
                record = self._read(self._name)  # a writer may have made both files just now
                if record is None:
                    where = f"{self._folder}/{self._name}"
                    raise Damaged(f"{where} is missing. Run the command that wrote it again, to repair it.")
        except Damaged:
            if not or_spare:
                raise
            with contextlib.suppress(Damaged):
                if record := self._read(self._spare):
                    return record
            raise Damaged(
                f"{self._folder}/{self._name} is damaged, and has no sound spare copy. "
                "Restore it from a backup, or choose another --out."
            ) from None
        return record

    def _read(self, name: str) -> T | None:
        content, where = self._folder.read(name), f"{self._folder}/{name}"
        return None if content is None else decode(self._record_type, content, self._version, where, self._migrate)

    def write(self, record: T) -> None:
        content = encode(record, self._version)
        for name in (self._name, self._spare):
            self._folder.write(name, content)


def refuse_later(found: int, version: int, where: object, error: type[UserError] = UserError) -> None:
    if found > version:
        raise error(f"{where} has format {found}, and this rlx reads up to {version}. Upgrade rlx.")


def digest(value: Any) -> str:
    """A stable name for JSON-like content."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def parse(hint: type[T], value: Any) -> T:
    """Plain data as the given type, such as a dataclass. Raises ValueError if it does not fit."""
    return _adapter(hint).validate_python(value)  # type: ignore[arg-type]


@functools.cache
def _adapter(hint: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(hint)
