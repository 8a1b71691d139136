"""What every kind of table is opened as: names, and batches of cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Cells = Any
"""An Arrow array: one column of a batch."""


@dataclass(kw_only=True)
class TableSource:
    format: str
    names: list[str]
    batches: Iterator[list[Cells]]
    """Without the rows that are wholly empty, in a text file."""
    label: str = ""
    """The file's name."""
    line: Callable[[int], int] | None = None
    """The line on which a row starts."""
    delimiter: str = ","
    warnings: list[str] = field(default_factory=list)

    def locate(self, row: int) -> str:
        if self.line is not None:
            return f"row {row} (line {self.line(row)} of {self.label})"
        return f"row {row} of {self.label}" if self.label else f"row {row}"


def batch_rows(width: int) -> int:
    return max(256, 2**19 // max(8, width))


def database(folder: Path) -> Any:
    """A DuckDB connection that fetches nothing, and spills to `folder` rather than grow."""
    import duckdb

    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": "300MB",
            "threads": 2,
            "temp_directory": str(folder / "spill"),
        }
    )
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    return connection


def query(connection: Any, sql: str, parameters: list[Any], width: int, megabytes: int = 300) -> Iterator[Any]:
    """A query's result as Arrow batches. It has a cursor of its own, so other queries can run meanwhile.

    DuckDB keeps what it has read until it holds that many `megabytes`.
    """
    with connection.cursor() as cursor:
        cursor.execute(f"SET enable_progress_bar = false; SET GLOBAL memory_limit = '{megabytes}MB'")
        yield from cursor.sql(sql, params=parameters).to_arrow_reader(batch_rows(width))


def literal(path: Path) -> str:
    """A path in which DuckDB finds no wildcard."""
    return "".join(f"[{letter}]" if letter in "*?[" else letter for letter in str(path.absolute()))
