"""Finding the delimiter, the header and the first row of data in a text table."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rlx.core.errors import DataError
from rlx.data.dataset import check_size
from rlx.data.readers.table.cells import BLANKS, FALSE, TRUE
from rlx.data.readers.table.columns import is_known
from rlx.data.settings import TableSettings

_NUMBER = re.compile(
    r"[-+−]?[$€£]?(\d+([.,'\u00a0\u202f]\d+)*\.?|[.,]\d+)(e[-+]?\d+)?(\s?[%°€][a-z]?|\s[a-z][a-z/³]{0,4})?"
    r"|[-+]?inf|\[[-+\d\s.,e]*\]|on|off",
    re.I,
)
_UNIT = re.compile(
    r"|-+|[(\[].*[)\]]|.{0,5}[°%/].{0,6}|deg.{0,8}|[kmµ]?(s|g|m|v|a|w|wh|pa|hz|bar)|k|c|f|h|min|sec|psi.?|rpm|ppm|gpm|cfm"
    r"|ts|rn|smp|avg|tot|max|volts|units?",
    re.I,
)
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|average|avg|mean|min(imum)?|max(imum)?|count|std\w*)\W*", re.I)


class Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]


@dataclass(kw_only=True)
class TextLayout:
    delimiter: str
    names: list[str]
    skip: int
    """The number of lines above the data."""
    warnings: list[str] = field(default_factory=list)


def records(lines: Iterable[str], delimiter: str, skip: int = 0) -> Iterator[Record]:
    """The records that are not empty. A space as the delimiter stands for any run of spaces."""
    lines = itertools.islice(lines, skip, None)
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    reader, before = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), skip
    for cells in reader:
        if any(map(str.strip, cells)):
            yield Record(before + 1, skip + reader.line_num, cells)
        before = skip + reader.line_num


def find_layout(lines: list[str], label: str, settings: TableSettings) -> TextLayout:
    """The layout of a file that starts with these lines."""
    declared = re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.I) if lines else None
    delimiter = declared[1] if declared else max(",;\t| ", key=lambda mark: _fit(lines, mark))
    found = list(records(lines, delimiter, skip=bool(declared)))
    if not found:
        return TextLayout(delimiter=delimiter, names=[], skip=len(lines))
    found[:50] = [_uncommented(record, delimiter) for record in found[:50]]
    width = _usual_width(found)
    check_size(columns=width)
    warnings: list[str] = []
    if settings.header_line is None:
        header, skip = _find_header(found, width, label, settings, warnings)
    elif settings.header_line == 0:
        header, skip = None, int(bool(declared))
    else:
        header = next((record for record in found if record.line == settings.header_line), None)
        if header is None:
            raise DataError(f"data.header_line is {settings.header_line}, but that line of {label} holds no names.")
        skip = header.last_line
    if header is None:
        return TextLayout(delimiter=delimiter, names=[f"column {i}" for i in range(width)], skip=skip)
    names = [cell.strip() for cell in header.cells]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) < width and not any("".join(r.cells[len(names) :]).strip() for r in found if r.line > skip):
        names += [""] * (width - len(names))  # each row ends with a delimiter
    return TextLayout(delimiter=delimiter, names=names, skip=skip, warnings=warnings)


def _uncommented(record: Record, delimiter: str) -> Record:
    """NumPy writes its header behind a #."""
    first, *rest = record.cells
    if not first.startswith("#"):
        return record
    if first == "#" and rest and delimiter == " ":
        return record._replace(cells=rest)
    return record._replace(cells=[first[1:].strip() or "#", *rest])


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.strip().lower() not in (*BLANKS, "true", "false")


def is_footer(cells: list[str]) -> bool:
    """Whether a row at the end of a table is a note, or sums up the rows above it."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    is_note = len(filled) == 1 < len(cells) and bool(cells[0].strip()) and filled[0].lower() not in (*TRUE, *FALSE)
    return (is_note and _is_word(filled[0]) and not filled[0][0].isdigit()) or bool(_SUMMARY.fullmatch(filled[0]))


def _usual_width(found: list[Record]) -> int:
    numeric = [record for record in found if any(map(_is_number, record.cells))] or found
    counts = Counter(len(record.cells) for record in numeric)
    return max(counts, key=lambda width: (counts[width], width))


def _fit(lines: list[str], delimiter: str) -> float:
    """How well a delimiter splits the lines into rows of numbers."""
    try:
        found = list(records(lines, delimiter))[-40:]
    except csv.Error:
        return -1
    if not found or (width := _usual_width(found)) < 2:
        return 0
    rows = [record.cells for record in found if len(record.cells) == width]
    cells = [cell for row in rows for cell in row[:200]]
    # A semicolon or tab left inside the cells shows that the commas are decimal.
    clean = sum(not any(mark in cell for mark in ";\t" if mark != delimiter) for cell in cells) / len(cells)
    score = (0.1 + sum(map(_is_number, cells)) / len(cells)) * len(rows) / len(found) * clean**4
    return score * {",": 1, " ": 0.3}.get(delimiter, 1.5)


def _names_in(record: Record) -> int:
    """How many cells could be a column's name: those that are no unit, and no other cell's twin."""
    return len({cell.strip() for cell in record.cells if not _UNIT.fullmatch(cell.strip())})


def _holds_no_reading(record: Record) -> bool:
    return not any(_is_number(cell) or re.match(r"\s*\d+[-/.:]\w+[-/.:]", cell) for cell in record.cells)


def _find_header(
    found: list[Record], width: int, label: str, settings: TableSettings, warnings: list[str]
) -> tuple[Record | None, int]:
    """The header, if there is one, and the number of lines above the data."""
    rows = [record.cells for record in found if len(record.cells) == width][-40:]
    numeric = [i for i in range(width) if 2 * sum(_is_number(row[i]) for row in rows) >= max(1, len(rows) - 1)]

    def count(record: Record, test: Callable[[str], bool]) -> int:
        return sum(bool(test(record.cells[i])) for i in numeric if i < len(record.cells))

    def known(record: Record) -> int:
        return sum(_is_word(cell) and is_known(cell, settings) for cell in record.cells)

    def is_data(record: Record) -> bool:
        named = count(record, lambda cell: _is_word(cell) and is_known(cell, settings))
        return len(record.cells) >= width - 1 and 2 * count(record, _is_number) > len(numeric) and not named

    first = next((index for index, record in enumerate(found) if is_data(record)), len(found))
    above = found[:first]
    candidates = [record for record in above if known(record) > 1 or 2 * count(record, _is_word) > len(numeric)]
    candidates = candidates or [record for record in above if known(record) and len(record.cells) == width]
    if candidates:
        header = max(candidates, key=lambda r: (known(r), sum(map(bool, r.cells)) >= width - 1, _names_in(r), r.line))
        units = list(itertools.takewhile(_holds_no_reading, (r for r in above if r.line > header.line)))[:4]
        if any(count(record, _is_word) for record in units):
            lines = f"Line {units[0].line}" if len(units) == 1 else f"Lines {units[0].line} to {units[-1].line}"
            warnings.append(
                f"{lines} of {label}, under the names, held no numbers, and went unread as units. "
                "If the names are there, set data.header_line."
            )
            return header, units[-1].last_line
        return header, header.last_line
    if first < len(found):
        top = found[first]
        labels = [cell.strip() for cell in top.cells]
        if labels == ["", *map(str, range(width - 1))]:
            return top, top.last_line
        if labels == list(map(str, range(width))):
            raise DataError(
                f"Line {top.line} of {label} counts from 0, and may be names or data. "
                f"Set data.header_line={top.line} for names, or data.header_line=0 for data."
            )
    starts = {record.cells[0] for record in found[first:]}

    def is_title(record: Record) -> bool:
        """A row of data with most cells blank still starts like the others: with a number, a date or an id."""
        cell = record.cells[0]
        return len(record.cells) != width or (_is_word(cell) and not cell[0].isdigit() and cell not in starts)

    titles = list(itertools.takewhile(is_title, above))
    return None, titles[-1].last_line if titles else found[0].line - 1
