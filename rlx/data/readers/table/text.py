"""Reading the cells of a delimited text file."""

import contextlib
import csv
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlx.core.errors import DataError
from rlx.data.readers.table.layout import Record, TextLayout, find_layout, records
from rlx.data.readers.table.source import Cells, TableSource, batch_rows, literal, query
from rlx.data.settings import TableSettings

_HEAD_LINES, _HEAD_LETTERS = 300, 2**21
_CSV = """
    SELECT * FROM read_csv(?, columns = ?, delim = ?, skip = ?, header = false, auto_detect = false, quote = '"',
        escape = '"', strict_mode = true, compression = 'none', hive_partitioning = false, buffer_size = 4194304)
"""


@contextlib.contextmanager
def opened(path: Path, label: str) -> Iterator[IO[str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise DataError(f"{label} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from error
    except csv.Error as error:
        raise DataError(f"{label} cannot be split into cells, and may have an unclosed quote: {error}") from error


def open_text(path: Path, label: str, settings: TableSettings, connection: Any) -> TableSource:
    with opened(path, label) as file:
        head = list(itertools.islice(file, 3))
        wanted = min(_HEAD_LINES, _HEAD_LETTERS // max(map(len, head), default=1)) + (settings.header_line or 0)
        head += itertools.islice(file, wanted)
        if "\0" in "".join(head[:3]):
            raise DataError(f"{label} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).")
        layout = find_layout(head, label, settings)
    text = _Text(path, label, layout, connection)
    return TableSource(
        format="tsv" if layout.delimiter == "\t" else "csv",
        names=layout.names,
        batches=text.batches(),
        label=label,
        line=text.line,
        delimiter=layout.delimiter,
        warnings=layout.warnings,
    )


class _Text:
    def __init__(self, path: Path, label: str, layout: TextLayout, connection: Any) -> None:
        self.path, self.label, self.layout, self.connection = path, label, layout, connection
        self.width = len(layout.names)
        self.rows: int | None = None
        """Known once all are read."""

    def batches(self) -> Iterator[list[Cells]]:
        """DuckDB reads all that is regular. From where it stops, the csv module reads on or names the fault."""
        import duckdb

        first = next(self._records(), None)
        if first is None:
            return
        rows, last, regular = 0, [], True
        columns = {f"c{i}": "VARCHAR" for i in range(self.width)}
        parameters = [literal(self.path), columns, self.layout.delimiter, self.layout.skip]
        try:
            for batch in query(self.connection, _CSV, parameters, self.width, megabytes=48 + self.width // 4):
                cells = _without_empty_rows(batch.columns)
                if not len(cells[0]):
                    continue
                if not rows and [(c[0].as_py() or "").strip() for c in cells] != [c.strip() for c in first.cells]:
                    regular = False
                    break
                rows, last = rows + len(cells[0]), cells
                yield cells
        except (duckdb.Error, pa.ArrowException, OSError):
            regular = False
        if not regular or not rows:
            rest = (record.cells for record in itertools.islice(self._records(), rows, None))
            while chunk := list(itertools.islice(rest, batch_rows(self.width))):
                last = [pa.array(column, pa.string()) for column in zip(*chunk, strict=True)]
                rows += len(chunk)
                yield last
        self.rows = rows
        self._check_ending(last[-1])

    def line(self, row: int) -> int:
        if self.rows is None:
            return next(itertools.islice(self._records(), row, None)).line
        return self.layout.skip + 1 + row if self._lines is None else int(self._lines[row])

    @functools.cached_property
    def _lines(self) -> np.ndarray | None:
        """Each row's line, or None if rows and lines are one to one."""
        with opened(self.path, self.label) as file:
            count = sum(1 for _ in file)
        if count - self.layout.skip == self.rows:
            return None
        return np.fromiter((record.line for record in self._records()), np.uint32)

    def _records(self) -> Iterator[Record]:
        with opened(self.path, self.label) as file:
            for record in records(file, self.layout.delimiter, self.layout.skip):
                cells = record.cells
                if len(cells) < self.width or any(map(str.strip, cells[self.width :])):
                    cause = (
                        "It may be cut off, or be a note. Complete or delete it."
                        if len(cells) < self.width
                        else "Put quotes around any cell that holds the delimiter, such as a decimal comma."
                    )
                    raise DataError(
                        f"Line {record.line} of {self.label} has {len(cells)} cells, "
                        f"but the table has {self.width} columns. {cause}"
                    )
                del cells[self.width :]
                yield record

    def _check_ending(self, column: Cells) -> None:
        """A file cut off within its last cell shows only by a short cell and no line break."""
        with self.path.open("rb") as file:
            file.seek(-1, 2)
            if file.read() in b"\r\n":
                return
        *others, last = [(cell or "").strip() for cell in column[-50:].to_pylist()]
        if others and len(last) < min(map(len, others)) - 2 * bool(last):
            self.layout.warnings.append(
                f"{self.label} ends with no line break, on a cell ({last!r}) shorter than those above it. "
                "If the file was cut off, delete its last line."
            )


def _without_empty_rows(columns: list[Cells]) -> list[Cells]:
    empty = np.ones(len(columns[0]), dtype=bool)
    for column in columns:
        empty &= pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True).to_numpy(zero_copy_only=False)
        if not empty.any():
            return columns
    return [column.filter(pa.array(~empty)) for column in columns]
