"""Reading the cells of a delimited text file."""

import csv
import functools
import itertools
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlx.core.errors import DataError
from rlx.core.text import encoding_of
from rlx.core.wording import counted
from rlx.data.readers.table.cells import mask
from rlx.data.readers.table.layout import Record, TextLayout, find_layout, is_footer, records
from rlx.data.readers.table.source import Cells, TableSource, batch_rows
from rlx.data.settings import TableSettings

_HEAD_LINES, _HEAD_LETTERS, _BLOCK, _TAIL = 300, 2**21, 2**20, 50


def decoded(path: Path, label: str) -> Iterator[str]:
    """The file's text in blocks, with plain line breaks. A logger that loses power leaves NULs, which become spaces."""
    with path.open("rb") as file:
        head = file.read(_BLOCK) + file.readline(_BLOCK)
    whole = len(head) < _BLOCK
    encoding = encoding_of(head if whole else head[: len(head) // 2 * 2], label, DataError)
    with path.open(encoding=encoding, errors="replace") as file:
        while block := file.read(_BLOCK):
            yield block.replace("\0", " ").replace("\ufeff", "").replace("\x1a", "")


def as_utf8(path: Path, label: str, copy: Path) -> Path:
    with copy.open("w", encoding="utf-8", newline="") as file:
        file.writelines(decoded(path, label))
    return copy


def open_text(path: Path, label: str, settings: TableSettings) -> TableSource:
    """`path` is rlx's own copy, in UTF-8."""
    with path.open(encoding="utf-8") as file:
        head = list(itertools.islice(file, 3))
        wanted = min(_HEAD_LINES, _HEAD_LETTERS // max(map(len, head), default=1)) + (settings.header_line or 0)
        head += itertools.islice(file, wanted)
    try:
        layout = find_layout(head, label, settings)
    except csv.Error as error:
        raise _open_quote(label) from error
    text = _Text(_single_spaced(path) if layout.delimiter == " " else path, label, layout)
    return TableSource(
        format="tsv" if layout.delimiter == "\t" else "csv",
        names=layout.names,
        batches=text.batches(),
        label=label,
        line=text.line,
        empty_lines=text.empty_lines,
        delimiter=layout.delimiter,
        warnings=layout.warnings,
    )


def _single_spaced(path: Path) -> Path:
    with path.open(encoding="utf-8") as lines, path.with_suffix(".spaced").open("w", encoding="utf-8") as copy:
        copy.writelines(" ".join(line.split()) + "\n" * line.endswith("\n") for line in lines)
    return path.with_suffix(".spaced")


def _open_quote(label: str) -> DataError:
    return DataError(f"{label} cannot be split into cells: a quote is opened and never closed. Close or delete it.")


class _Text:
    def __init__(self, path: Path, label: str, layout: TextLayout) -> None:
        self._path, self._label, self._layout, self._width = path, label, layout, len(layout.names)
        self._rows: int | None = None
        """Known once all are read."""
        self._irregular: deque[tuple[int, list[str]]] = deque()
        """The rows that Arrow left out for their number of cells, each after how many that it kept."""
        self._left_out = 0
        self._short: list[list[str]] = []

    def batches(self) -> Iterator[list[Cells]]:
        """The last rows are kept back until the file ends, since only they can be a footer or be cut off."""
        waiting, rows = None, 0
        for table in self._tables():
            waiting = table if waiting is None else pa.concat_tables([waiting, table])
            if (ready := len(waiting) - _TAIL) >= batch_rows(self._width):
                yield self._cells(waiting[:ready])
                waiting, rows = waiting[ready:], rows + ready
        kept = 0 if waiting is None else len(waiting) - self._unsound_ending(waiting[-_TAIL:])
        if waiting is not None and kept:
            yield self._cells(waiting[:kept])
        self._rows = rows + kept

    def _tables(self) -> Iterator[Any]:
        if next(self._records(), None) is None:
            return
        schema, done = pa.schema([(str(number), pa.string()) for number in range(self._width)]), 0
        try:
            reader = pyarrow.csv.open_csv(
                pa.OSFile(str(self._path)),
                pyarrow.csv.ReadOptions(column_names=schema.names, skip_rows=self._layout.skip, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self._layout.delimiter, newlines_in_values=True, invalid_row_handler=self._set_aside
                ),
                pyarrow.csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True),
            )
            with reader:
                for batch in reader:
                    yield self._mended(pa.table(batch), done, done + len(batch))
                    done += len(batch)
        except pa.ArrowInvalid as error:
            raise _open_quote(self._label) from error
        yield self._mended(schema.empty_table(), done, done + 1)

    def _set_aside(self, row: Any) -> str:
        found = next(records(row.text.splitlines(keepends=True), self._layout.delimiter), None)
        if found and not (len(found.cells) < self._width and found.cells[0].startswith("#")):
            self._irregular.append((row.number - 1 - self._layout.skip - self._left_out, found.cells))
        self._left_out += 1
        return "skip"

    def _mended(self, table: Any, start: int, stop: int) -> Any:
        """The rows that are not empty, with those among them that only had delimiters to spare."""
        places, rows, first_short = [], [], -1.0 if self._short else np.inf
        while self._irregular and self._irregular[0][0] < stop:
            place, cells = self._irregular.popleft()
            if any(map(str.strip, cells[self._width :])):
                raise self._misfit()
            if len(cells) < self._width:
                self._short.append(cells)
                first_short = min(first_short, place - start - 0.5)
            else:
                places.append(place - start - 0.5)
                rows.append(dict(zip(table.column_names, cells, strict=False)))
        order = np.concatenate([np.arange(len(table)), places])
        if rows:
            table = pa.concat_tables([table, pa.Table.from_pylist(rows, table.schema)])
            table, order = table.take(np.argsort(order, kind="stable")), np.sort(order)
        empty = np.ones(len(table), dtype=bool)
        for column in table.columns:
            if empty.any():
                empty &= pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True).to_numpy()
        if (order[~empty] > first_short).any() or len(self._short) > _TAIL:
            raise self._misfit()
        return table.filter(pa.array(~empty)) if empty.any() else table

    def _cells(self, table: Any) -> list[Cells]:
        columns = [column.combine_chunks() for column in table.columns]
        delimiter = re.escape(self._layout.delimiter)
        swallowed = rf"\n([^\n{delimiter}]*{delimiter}){{{min(self._width - 1, 200)}}}"
        for column in columns if delimiter != r"\ " and self._width > 1 else ():
            broken = column.filter(pc.match_substring(column, "\n"))
            if mask(pc.match_substring_regex(broken, swallowed + r"[^\n]*\n")).any():
                raise _open_quote(self._label)
        return columns

    def _unsound_ending(self, tail: Any) -> int:
        """How many of the last rows are left out. Short ones already are."""
        rows = [[cell or "" for cell in row.values()] for row in tail.to_pylist()]
        footers = len(list(itertools.takewhile(is_footer, reversed(rows))))
        footers *= footers < len(rows) and not any(map(is_footer, rows[: len(rows) - footers]))
        cut = [cells for cells in self._short if not is_footer([*cells, ""])]
        if len(cut) > 1 or (cut and not rows):
            raise self._misfit()
        with self._path.open("rb") as file:
            file.seek(-1, 2)
            unended = file.read() != b"\n"
        cut_cell = unended and not (footers or self._short) and _is_cut([row[-1].strip() for row in rows])
        if cut or cut_cell:
            self._layout.warnings.append(f"The last row of {self._label} is cut off, and was left out.")
        if notes := footers + len(self._short) - len(cut):
            self._layout.warnings.append(f"{counted(notes, 'line')} of notes or totals at the end went unread.")
        return footers + cut_cell

    def _misfit(self) -> DataError:
        record = next(
            r for r in self._records() if len(r.cells) < self._width or "".join(r.cells[self._width :]).strip()
        )
        cause = (
            "It may be cut off, or be a note. Complete or delete it."
            if len(record.cells) < self._width
            else "Put quotes around any cell that holds the delimiter, such as a decimal comma."
        )
        return DataError(
            f"Line {record.line} of {self._label} has {len(record.cells)} cells, "
            f"but the table has {self._width} columns. {cause}"
        )

    def line(self, row: int) -> int:
        if self._rows is None:
            return next(itertools.islice(self._records(), row, None)).line
        return self._layout.skip + 1 + row if self._lines is None else int(self._lines[row, 0])

    def empty_lines(self) -> np.ndarray:
        """For each line under the header that holds no row, the row that follows it."""
        if self._lines is None:
            return np.zeros(0, dtype=int)
        first, last = self._lines.astype(np.int64).T
        return np.repeat(np.arange(1, len(first)), first[1:] - last[:-1] - 1)

    @functools.cached_property
    def _lines(self) -> np.ndarray | None:
        """Each row's first and last line, or None if rows and lines are one to one."""
        with self._path.open("rb") as file:
            if sum(1 for _ in file) - self._layout.skip == self._rows:
                return None
        return np.fromiter((record[:2] for record in self._records()), (np.uint32, 2), self._rows or 0)

    def _records(self) -> Iterator[Record]:
        """Arrow does not know a row's line, so the csv module counts them for a message."""
        try:
            with self._path.open(encoding="utf-8") as file:
                for record in records(file, self._layout.delimiter, self._layout.skip):
                    if len(record.cells) >= self._width or not record.cells[0].startswith("#"):
                        yield record
        except csv.Error as error:
            raise _open_quote(self._label) from error


def _is_cut(cells: list[str]) -> bool:
    """Whether the last of a column's cells is evidently the start of a longer one."""
    *others, last = cells
    if not others:
        return False
    decimals = [len(found[1]) if (found := re.fullmatch(r"-?\d+[.,](\d+)", cell)) else 0 for cell in cells]
    unfinished = [bool(re.fullmatch(r"[-+]|[-+]?\d+[.,]|[-+]?[\d.,]+[eE][-+]?", cell)) for cell in cells]
    return (
        len(last) < min(map(len, others)) - 2 * bool(last)
        or (unfinished[-1] and not any(unfinished[:-1]))
        or (len(others) >= 40 and len(set(decimals[:-1])) == 1 and decimals[-1] < decimals[0])
    )
