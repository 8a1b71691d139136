"""What every kind of table is opened as: names, and batches of cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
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
    empty_lines: Callable[[], Any] | None = None
    """For each empty line among the rows, the row that follows it."""
    delimiter: str = ","
    known_gaps: bool = False
    filled: bool = False
    """These two are as in `Log`."""
    states: dict[str, set[str]] = field(default_factory=dict)
    """The columns that were left blank for holding words such as `heat` beside `off`, and those words."""
    place: Callable[[int], str] | None = None
    """Says where a row is, if it is no row of a file."""
    warnings: list[str] = field(default_factory=list)

    def locate(self, row: int) -> str:
        if self.place is not None:
            return self.place(row)
        if self.line is not None:
            return f"row {row} (line {self.line(row)} of {self.label})"
        return f"row {row} of {self.label}" if self.label else f"row {row}"


def batch_rows(width: int) -> int:
    return max(256, 2**19 // max(8, width))
