"""Reading JSON with an object for each row."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from rlx.core.errors import DataError
from rlx.data.dataset import check_size
from rlx.data.readers.table.source import TableSource, batch_rows
from rlx.data.readers.table.typed import flat_source

_JSON_OPTIONS = "format = ?, records = true, compression = 'uncompressed', hive_partitioning = false"


def open_json(path: Path, label: str) -> TableSource:
    """`path` is rlx's own copy, in UTF-8."""

    with path.open(encoding="utf-8") as file:
        head = file.read(2**16).lstrip()
    if not head:
        return TableSource(format="json lines", names=[], batches=iter(()), label=label)
    if re.match(r'\{\s*"(columns"\s*:\s*\[|[^"]*"\s*:\s*\{\s*"0"\s*:[^{]*\}\s*,\s*"[^"]*"\s*:\s*\{\s*"0")', head):
        raise DataError(f"{label} is not an object for each row. Save it with to_json(orient='records', lines=True).")
    is_array = head.startswith("[")
    arguments = [_literal(path), "array" if is_array else "newline_delimited"]

    def damaged(error: Exception) -> DataError:
        reason = str(error).splitlines()[0].replace(str(path.absolute()), label)
        return DataError(f"{label} must hold a JSON object for each row, and may be cut off. {reason}")

    connection = _database(path.parent)
    try:
        described = connection.execute(
            f"DESCRIBE SELECT * FROM read_json(?, {_JSON_OPTIONS}, sample_size = -1, map_inference_threshold = -1, "
            "field_appearance_threshold = 0)",
            arguments,
        ).fetchall()
        check_size(columns=len(described))
        # Dates stay text, so that they are read by the same rules as in a CSV file.
        columns = {
            name: "VARCHAR" if re.fullmatch(r"JSON|UUID|DATE|TIME.*", kind) else kind for name, kind, *_ in described
        }
        sql, parameters = f"SELECT * FROM read_json(?, {_JSON_OPTIONS}, columns = ?)", [*arguments, columns]
        schema = connection.sql(f"{sql} LIMIT 0", params=parameters).to_arrow_reader().schema
    except duckdb.Error as error:
        raise damaged(error) from error

    def batches() -> Iterator[Any]:
        width = max(len(columns), head.count(",") // (head.count("\n") + 1))
        try:
            with connection:
                yield from connection.sql(sql, params=parameters).to_arrow_reader(batch_rows(width))
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise damaged(error) from error

    @functools.cache
    def lines() -> np.ndarray:
        with path.open(encoding="utf-8") as file:
            return np.fromiter((number for number, line in enumerate(file, 1) if line.strip()), np.uint32)

    source = flat_source("json lines", label, schema, batches())
    source.line = None if is_array else lambda row: int(lines()[row])
    return source


def _database(folder: Path) -> Any:
    """A DuckDB connection that fetches nothing, and spills to `folder` rather than grow."""
    offline = dict.fromkeys(("autoinstall_known_extensions", "autoload_known_extensions"), False)
    connection = duckdb.connect(
        config={**offline, "memory_limit": "300MB", "threads": 2, "temp_directory": str(folder / "spill")}
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def _literal(path: Path) -> str:
    """A path in which DuckDB finds no wildcard."""
    return "".join(f"[{letter}]" if letter in "*?[" else letter for letter in str(path.absolute()))
