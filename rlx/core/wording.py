"""Numbers and tables as people read them."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

# A spreadsheet may also start a cell after a semicolon, a tab or a line break, depending on its locale.
_FORMULA_START = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20])""")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")


def as_text(cell: str | None) -> str | None:
    """The cell with an apostrophe before anything that a spreadsheet would run as a formula."""
    return cell if cell is None or _NUMBER.fullmatch(cell) else _FORMULA_START.sub("'", cell)


def number(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.1f}" if 100 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Columns with no borders, which are never cut to the terminal's width."""
    lines = [list(header), *([number(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def with_error(value: float | None, error: float | None) -> str:
    return number(value) + ("" if error is None else f" ± {number(error)}")


def duration(seconds: float) -> str:
    """A length of time in its largest unit, such as `3 days` or `1.5 minutes`."""
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    unit, length = next((pair for pair in units if seconds >= pair[1]), ("second", 1))
    amount = f"{float(f'{seconds / length:.3g}'):g}"
    return f"{amount} {unit}{'s' * (amount != '1')}"
