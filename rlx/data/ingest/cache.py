"""The node's cache of converted datasets.

`tables/<fingerprint>` holds arrays, and appears by one rename once it is whole. `sources/<key>.json`
says which table a source gave, and what its reader found, with a checksum of both that is verified at every
opening. `phases/` holds trained phases. The cache can always be deleted.
"""

import contextlib
import dataclasses
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import platformdirs

from rlx.core.errors import RlxError
from rlx.core.records import digest, parse
from rlx.core.storage import LocalFolder
from rlx.data.dataset import Dataset, Info
from rlx.data.ingest.array_store import TableWriter, read_table, table_checksum

FORMAT = 3
"""Raise it when the tables' layout, or what any reader makes of a file, changes."""

Convert = Callable[[Path], tuple[TableWriter, Info]]
"""Writes a table somewhere under a scratch folder."""


def cache_root() -> Path:
    home = platformdirs.user_cache_path("rlx", appauthor=False)
    return Path(os.environ.get("RLX_CACHE") or home).expanduser().resolve() / f"datasets-v{FORMAT}"


def cached(key: str, convert: Convert, *, afresh: bool = False) -> Dataset:
    """The dataset stored under `key`. It is converted first if there is none, or if it is wanted `afresh`."""
    if not afresh and (dataset := lookup(key)) is not None:
        return dataset
    with exclusive(key) as scratch:
        if not afresh and (dataset := lookup(key)) is not None:
            return dataset
        _sweep_up(key)
        # Windows cannot delete what an earlier conversion still has mapped.
        clean = Path(tempfile.mkdtemp(dir=scratch)) if scratch.exists() else scratch
        clean.mkdir(exist_ok=True)
        try:
            return _store(key, *convert(clean))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def exclusive(key: str) -> Iterator[Path]:
    """Be the only process at work on a key. Gives the path of its scratch folder."""
    import filelock

    scratch = cache_root() / "scratch" / key
    try:
        scratch.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{scratch}.lock"):
            yield scratch
    except OSError as error:
        raise RlxError(
            f"Could not write the dataset cache in {cache_root()}: {error}. "
            "Make room, or set RLX_CACHE to another folder."
        ) from error


def _sweep_up(held: str | None = None) -> None:
    """Delete what killed writers left. A living writer holds its lock."""
    import filelock

    for scratch in (cache_root() / "scratch").glob("*/"):
        lock = contextlib.nullcontext() if scratch.name == held else filelock.FileLock(f"{scratch}.lock", timeout=0)
        with contextlib.suppress(filelock.Timeout), lock:
            shutil.rmtree(scratch, ignore_errors=True)


def size() -> int:
    return sum(file.stat().st_size for file in cache_root().glob("*/*/*") if file.parts[-3] != "scratch")


def clear() -> None:
    """Processes that have a dataset open keep it until they end."""
    _sweep_up()
    for name in ("sources", "tables", "phases"):
        shutil.rmtree(cache_root() / name, ignore_errors=True)


def lookup(key: str) -> Dataset | None:
    """By a source's key, or by a fingerprint. None if the record or the table is missing or damaged."""
    try:
        entry = json.loads((cache_root() / "sources" / f"{key}.json").read_bytes())
        home = cache_root() / "tables" / entry["fingerprint"]
        if entry["checksum"] != _entry(key, entry["fingerprint"], entry["info"], table_checksum(home))["checksum"]:
            return None
        return Dataset(**read_table(home), fingerprint=entry["fingerprint"], info=parse(Info, entry["info"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _entry(key: str, fingerprint: str, info: Any, of_table: str | None) -> dict[str, Any]:
    return {"fingerprint": fingerprint, "info": info, "checksum": digest([key, fingerprint, info, of_table])}


def _store(key: str, table: TableWriter, info: Info) -> Dataset:
    fingerprint = table.finish()
    home, checksum = cache_root() / "tables" / fingerprint, table_checksum(table.folder)
    home.parent.mkdir(exist_ok=True)
    with exclusive(f"table-{fingerprint}"):  # another source may give the same table
        if table_checksum(home) != checksum:
            shutil.rmtree(home, ignore_errors=True)
            table.folder.rename(home)
        arrays = read_table(home)
    for name in (fingerprint, key):
        entry = _entry(name, fingerprint, dataclasses.asdict(info), checksum)
        LocalFolder(cache_root() / "sources").write(f"{name}.json", json.dumps(entry).encode())
    return Dataset(**arrays, fingerprint=fingerprint, info=info)
