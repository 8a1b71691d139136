"""Telling a table file's kind by its suffixes, and unpacking it."""

import bz2
import dataclasses
import gzip
import lzma
import os
import re
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any

from rlx.core.errors import DataError
from rlx.data.readers.table.source import TableSource
from rlx.data.settings import Column, TableSettings

_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
}
_PACKED = (".gz", ".zst", ".bz2", ".xz", ".zip")


def kind(file: Path) -> str | None:
    """A log that has been rotated, such as `plant.csv.1.gz`, is of the same kind as the newest."""
    name = Path(file.name.lower())
    return _KINDS.get(Path(re.sub(r"\.\d+$", "", name.stem if name.suffix in _PACKED else name.name)).suffix)


def could_be_table(file: Path, tables: list[Path]) -> bool:
    """Whether a file of no known kind is named like a table, or starts as one of these does."""

    def first_line(path: Path) -> bytes:
        with path.open("rb") as content:
            return content.readline(2**16).strip()

    named = any(suffix.rstrip("~") in _KINDS for suffix in map(str.lower, file.suffixes[-2:]))
    return named or first_line(file) in set(map(first_line, tables[:3])) - {b""}


def labels(files: list[Path]) -> list[str]:
    """Each file's path from the folder that holds them all."""
    top = os.path.commonpath([file.absolute().parent for file in files])
    return [str(file.absolute().relative_to(top)) for file in files]


def open_file(file: Path, label: str, copy: Path, settings: TableSettings, usual_sheet: Column | None) -> TableSource:
    """The table in `file`. What has to be unpacked or decoded is written to `copy`, under various suffixes."""
    from rlx.data.readers.table.text import as_utf8, open_text
    from rlx.data.readers.table.typed import open_parquet
    from rlx.data.readers.table.workbook import sheet_as_text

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
    text = copy.with_suffix(".text")
    if kind(file) == "workbook":
        source = open_text(sheet_as_text(path, label, settings.sheet, usual_sheet, text), label, settings)
        return dataclasses.replace(source, format="workbook")
    if kind(file) == "json":
        from rlx.data.readers.table.json_lines import open_json

        return open_json(as_utf8(path, label, text), label)
    return open_text(as_utf8(path, label, text), label, settings)


def _unpacking(file: Path) -> Any:
    """fsspec would read only the first file of an archive, and say nothing of the rest."""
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
