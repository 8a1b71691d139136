"""Telling a table file's kind by its suffixes, and unpacking it."""

import bz2
import gzip
import lzma
import os
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any

from rlx.core.errors import DataError
from rlx.data.readers.table.source import TableSource
from rlx.data.settings import TableSettings

_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}
_PACKED = (".gz", ".zst", ".bz2", ".xz", ".zip")


def kind(file: Path) -> str | None:
    name = Path(file.name.lower())
    return _KINDS.get(Path(name.stem).suffix if name.suffix in _PACKED else name.suffix)


def labels(files: list[Path]) -> list[str]:
    """Each file's path from the folder that holds them all."""
    top = os.path.commonpath([file.absolute().parent for file in files])
    return [str(file.absolute().relative_to(top)) for file in files]


def open_file(file: Path, label: str, copy: Path, settings: TableSettings, connection: Any) -> TableSource:
    """The table in `file`, which is unpacked to `copy` if it is compressed."""
    from rlx.data.readers.table.text import open_text
    from rlx.data.readers.table.typed import open_json, open_parquet

    path = file
    if file.suffix.lower() in _PACKED:
        path = copy
        try:
            with _unpacking(file) as packed, copy.open("wb") as plain:
                shutil.copyfileobj(packed, plain, 2**20)
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the content's
                raise
            raise DataError(f"{label} cannot be unpacked, and may be cut off or damaged: {error}") from error
    if kind(file) == "parquet":
        return open_parquet(path, label)
    if kind(file) == "json":
        return open_json(path, label, connection)
    return open_text(path, label, settings, connection)


def _unpacking(file: Path) -> Any:
    import pyarrow as pa

    suffix = file.suffix.lower()
    if suffix == ".zst":
        return pa.input_stream(str(file), compression="zstd")
    if suffix == ".zip":
        with zipfile.ZipFile(file) as archive:
            members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(members) != 1:
                raise DataError(f"{file.name} holds {len(members)} files. Unpack it, and name the folder.")
            return archive.open(members[0])
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    return openers[suffix](file)
