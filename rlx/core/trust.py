"""What this user has named before: files of code by their hashes, and the addresses that results went to.

Each is an empty file under the user's data folder, and under `RLX_CACHE` too if that is set, since a container
often keeps nothing else.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import platformdirs

_granted: set[str] = set()
"""The hashes that were trusted in this process, or in the driver that started it."""


def data_home() -> Path:
    return platformdirs.user_data_path("rlx", appauthor=False)


def _stores() -> list[Path]:
    cache = os.environ.get("RLX_CACHE")
    return [home / "trusted" for home in (data_home(), *([Path(cache).expanduser()] if cache else []))]


def grant(digests: Iterable[str]) -> None:
    for digest in digests:
        _granted.add(digest)
        for store in _stores():
            with contextlib.suppress(OSError):  # then the user names it again next time
                store.mkdir(parents=True, exist_ok=True)
                (store / digest).touch()


def granted() -> tuple[str, ...]:
    """What a worker needs, to inherit this process's trust."""
    return tuple(sorted(_granted))


def inherit(digests: Iterable[str]) -> None:
    _granted.update(digests)


def is_trusted(digest: str) -> bool:
    for store in () if digest in _granted else _stores():
        with contextlib.suppress(OSError):
            owner = (store / digest).lstat().st_uid
            if not hasattr(os, "getuid") or owner == os.getuid():  # several users may share a cache
                _granted.add(digest)
    return digest in _granted
