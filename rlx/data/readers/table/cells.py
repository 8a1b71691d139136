"""Turning a column of cells into numbers."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlx.data.dataset import check_size
from rlx.data.readers.table.source import Cells

BLANKS = ("", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none")
_SWITCHES = (
    "true/false t/f yes/no y/n on/off open/closed opened/close running/stopped run/stop active/inactive "
    "enabled/disabled occupied/unoccupied ein/aus wahr/falsch vrai/faux verdadero/falso"
)
TRUE, FALSE = zip(*(pair.split("/") for pair in _SWITCHES.split()), strict=True)
_WITH_UNIT = (
    r"^\s*(?P<sign>[-+−]?)(?P<money>[$€£¥]?)\s*(?P<number>[-+−]?[\d.,'’\pZ]*\d(?:[eE][-+]?\d+)?)\pZ*"
    r"(?P<unit>(?:[\pL°%‰$€£¥℃℉][\pL\d°%²³/·^ ]{0,11})?)\s*$"
)
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"


class BadCell(Exception):
    """A cell that cannot be read. Whoever knows its file and column makes the message."""

    def __init__(self, row: int, value: object, advice: str, *, droppable: bool = False) -> None:
        self.row, self.value, self.advice, self.droppable = int(row), value, advice, droppable


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_list(cells: Cells) -> bool:
    kind = cells.type
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_number(cells: Cells) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return any(test(cells.type) for test in tests)


def plain(cells: Cells) -> Cells:
    """The cells without Arrow's wrappings."""
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    return cells.cast(pa.string()) if pa.types.is_string_view(cells.type) else cells


def mask(values: Cells) -> np.ndarray:
    return np.asarray(values.fill_null(False).to_numpy(zero_copy_only=False))


def trimmed(cells: Cells) -> Cells:
    """Text without the spaces around it, and null where it spells a blank."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(BLANKS)), pa.scalar(None, cells.type), cells)


def is_switch(cells: Cells) -> np.ndarray:
    return mask(pc.is_in(pc.ascii_lower(pc.utf8_trim_whitespace(cells)), pa.array([*TRUE, *FALSE])))


def label(text: str | None) -> str:
    """An id or a tag, with plain spaces."""
    return " ".join((text or "").split())


def looks_numeric(cells: Cells) -> bool:
    """Whether a good part of the cells that are not blank are numbers, or lists of them."""
    while is_list(cells):
        cells = plain(cells.flatten())
    if not is_text(cells):
        return _is_number(cells) and cells.null_count < len(cells)
    filled = trimmed(cells).drop_null()
    filled = filled.take(np.arange(0, len(filled), len(filled) // 500 + 1))
    (with_point, units), (with_comma, _) = (_from_text(filled, mark) for mark in ("point", "comma"))
    read = ~np.isnan(with_point) | ~np.isnan(with_comma)
    if units is not None and len(pc.unique(units)) > 3:  # ids such as 12a, 12b
        read &= mask(pc.equal(units, ""))
    return bool(len(filled)) and 4 * int(read.sum()) >= len(filled)


def holds_lists(cells: Cells) -> bool:
    """Whether the cells are lists, or lists written as text."""
    if not is_text(cells):
        return is_list(cells)
    first = cells.drop_null()[:20]
    return bool(mask(pc.match_substring_regex(first, r"^\s*\[.*\d")).any())


def holds_integers(cells: Cells) -> bool:
    while is_list(cells):
        cells = cells.flatten()
    if is_text(cells):
        return not mask(pc.match_substring_regex(cells, r"[.,]|\d[eE]")).any()
    return bool(pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type) or pa.types.is_null(cells.type))


class FirstRows:
    """A `Sample` of a table: its first batch."""

    def __init__(self, batch: list[Cells]) -> None:
        self._batch = batch

    def is_numeric(self, column: int) -> bool:
        return looks_numeric(self._batch[column])

    def is_list(self, column: int) -> bool:
        return holds_lists(self._batch[column])

    def varies(self, column: int) -> bool:
        return self.is_list(column) or len(pc.unique(self._batch[column])) > 1


def decimal_votes(cells: Cells, mark: str) -> tuple[int, np.ndarray]:
    """How many cells can only have `mark` as their decimal mark, and the rows where it may group thousands."""
    if not mask(pc.match_substring(cells, mark)).any():
        return 0, np.empty(0, dtype=int)
    cells, other = pc.utf8_trim(_without_units(cells)[0], "()-"), "," if mark == "." else "."
    decimal = rf"^\s*[-+−]?[\d{other}'\s\x{{a0}}\x{{202f}}]*[{mark}]\d+([eE][-+]?\d+)?\s*$"
    unsure = mask(pc.match_substring_regex(cells, rf"^\s*[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*$"))
    return int((mask(pc.match_substring_regex(cells, decimal)) & ~unsure).sum()), np.flatnonzero(unsure)


class CellUnits:
    """The unit that a column's cells carry, as in `20.5 °C`. In a long table, each tag has its own."""

    def __init__(self) -> None:
        self._usual: dict[int, str] = {}

    def strays(self, units: Cells | None, values: np.ndarray, tags: np.ndarray | None) -> np.ndarray:
        """The rows with another unit than most had in the first batch. 0 is the same in any."""
        rows = np.flatnonzero(np.abs(values) > 0)
        names, codes = [""], np.zeros(len(rows), dtype=np.int64)
        if units is not None:
            encoded = units.dictionary_encode()
            names, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()[rows].astype(np.int64)
        if tags is not None:
            codes += len(names) * tags[rows].astype(np.int64)
        counts = np.bincount(codes)
        present = sorted(np.flatnonzero(counts).tolist(), key=lambda code: -counts[code])
        pairs = {code: (code // len(names), names[code % len(names)]) for code in present}
        odd = [code for code, (tag, unit) in pairs.items() if self._usual.setdefault(tag, unit) != unit]
        return rows[np.isin(codes, odd)]


def numbers(
    cells: Cells,
    decimal: str,
    *,
    lenient: bool,
    advice: str,
    units: CellUnits | None = None,
    tags: np.ndarray | None = None,
) -> np.ndarray:
    """float64, with NaN for blanks. Other text is NaN too if `lenient`, and otherwise refused."""
    if _is_number(cells):
        if pa.types.is_decimal(cells.type):
            cells = cells.cast(pa.string())  # which rounds as the same number in a CSV file does
        return _floats(cells)
    if not is_text(cells):
        raise BadCell(0, f"of type {cells.type}", "Name a column of numbers.")
    values, found = _from_text(cells, decimal)
    if not lenient and np.isnan(values).any():
        for row in np.flatnonzero(np.isnan(values) & mask(trimmed(cells).is_valid()))[:1].tolist():
            raise BadCell(row, repr(cells[row].as_py()[:60]), advice, droppable=True)
    for row in (units or CellUnits()).strays(found, values, tags)[:1].tolist():
        raise BadCell(row, repr(cells[row].as_py()), "Others like it have another unit, or none. Give all one unit.")
    return values


def matrix(cells: Cells, width: int | None, *, lenient: bool, advice: str) -> np.ndarray:
    """[row, value], from a column of lists. A blank cell gives a row of NaN."""
    if is_text(cells):
        inner = pc.utf8_trim(pc.replace_substring_regex(trimmed(cells), r"[\[\],\s]+", " "), " ")
        cells = pc.split_pattern(pc.if_else(pc.equal(inner, ""), pa.scalar(None, inner.type), inner), " ")
    rows, values = np.arange(len(cells)), cells
    if not is_list(values):
        rows, values = rows[mask(values.is_valid())], values.drop_null()
    while is_list(values):
        rows = np.repeat(rows, pc.list_value_length(values).fill_null(0).to_numpy())
        values = plain(values.flatten())
    lengths = np.bincount(rows, minlength=len(cells))
    width = width or int(lengths[np.argmax(lengths > 0)]) or 1
    check_size(columns=width)
    if len(uneven := np.flatnonzero((lengths > 0) & (lengths != width))):
        raise BadCell(uneven[0], f"a list of {lengths[uneven[0]]}", f"Every row must have {width} values there.")
    result = np.full((len(cells), width), np.nan)
    try:
        result[lengths > 0] = numbers(values, "point", lenient=lenient, advice=advice).reshape(-1, width)
    except BadCell as bad:
        raise BadCell(rows[bad.row] if len(rows) else 0, bad.value, bad.advice) from None
    return result


def _floats(cells: Cells) -> np.ndarray:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _without_units(cells: Cells) -> tuple[Cells, Cells | None]:
    """The cells, and the unit or currency that each had, if any had one."""
    if not mask(pc.match_substring_regex(cells, r"\d\pZ*[\pL°%‰℃℉]|[$€£¥]")).any():
        return cells, None
    sign, money, number, unit = pc.extract_regex(cells, _WITH_UNIT).flatten()
    nothing = pa.scalar("", cells.type)
    units = pc.utf8_trim_whitespace(pc.binary_join_element_wise(money, unit, nothing)).fill_null("")
    return pc.coalesce(pc.binary_join_element_wise(sign, number, nothing), cells), units


def _from_text(cells: Cells, decimal: str) -> tuple[np.ndarray, Cells | None]:
    """The values, which are NaN where a cell holds no number, and the cells' units."""
    if decimal == "point" or not mask(pc.match_substring(cells, ".")).any():
        quick = cells if decimal == "point" else pc.replace_substring(cells, ",", ".")
        with contextlib.suppress(pa.ArrowInvalid):
            _floats(quick[:16])  # failing is slow, so fail early
            return _floats(quick), None
    encoded = cells.dictionary_encode(null_encoding="encode")  # a plant's readings repeat
    text, units = _without_units(pc.utf8_trim(encoded.dictionary, " \t\u00a0\"'="))
    text = pc.utf8_normalize(pc.replace_substring_regex(text, r"\p{No}", "?"), "NFKC")  # 10² is not 102
    text = pc.replace_substring(pc.ascii_lower(trimmed(text)), "−", "-")
    text = pc.replace_substring_regex(text, r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2")  # as accounts write it
    mark, other = (".", ",") if decimal == "point" else (",", ".")
    grouping = rf"[{other}'’ \x{{a0}}\x{{202f}}]"
    grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+([{mark}]\d*)?$")
    if mask(grouped).any():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, grouping, ""), text)
    if decimal == "comma":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    valid = pc.match_substring_regex(text, _NUMBER)
    values = _floats(pc.if_else(valid, text, pa.scalar(None, text.type))).copy()
    values[mask(pc.is_in(text, pa.array(TRUE)))] = 1
    values[mask(pc.is_in(text, pa.array(FALSE)))] = 0
    return values[encoded.indices.to_numpy()], None if units is None else units.take(encoded.indices)
