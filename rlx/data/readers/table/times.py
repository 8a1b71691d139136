"""Turning dates and times of day into seconds.

pandas guesses one format from the first cell, and so misreads a column in which midnight has no clock or the zone
changes. Here each cell is cut into a day, a clock and a zone, and dateutil reads each distinct day.
"""

import contextlib
import datetime
import functools
import re

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlx.data.readers.table.cells import BadCell, is_text, looks_numeric, mask, trimmed
from rlx.data.readers.table.source import Cells
from rlx.data.readers.table.zones import zone_offset

DAY = 86_400
_STAMP = (
    r"(?i)^(?P<day>.*?)(?:(?:^|[T_,\s]+)(?P<h>\d+):(?P<m>[0-5]\d)(?::(?P<s>[0-6]\d(?:[.,]\d+)?))?\pZ*"
    r"(?:(?P<half>[ap])\.?\pZ?m\b\.?)?\s*(?P<zone>[a-z+-][\w/:+-]*)?(?:\[.*\])?(?:\s+(?P<year>\d{4}))?)?$"
)
_NO_YEAR = 1904
"""Stands in where dates have no year. It is a leap year."""
_MONTHS = (
    "januar janv janvier ene enero, februar févr février febrero, mär mrz märz mars marzo, avr avril abr abril, "
    "mai mayo, juni juin junio, juli juil juillet julio, août ago agosto, septembre septiembre, "
    "okt oktober octobre octubre, novembre noviembre, dez dezember déc décembre dic diciembre"
)


class _Months(dateutil.parser.parserinfo):
    MONTHS = [  # noqa: RUF012
        (*english, *others.split())
        for english, others in zip(dateutil.parser.parserinfo.MONTHS, _MONTHS.split(","), strict=True)
    ]


def holds_dates(cells: Cells) -> bool:
    return not looks_numeric(cells) and cells.null_count < len(cells)


def holds_times_of_day(cells: Cells) -> bool:
    if not is_text(cells):
        return bool(pa.types.is_time(cells.type))
    return bool(mask(pc.match_substring_regex(cells[:100], r"^\s*\d\d?:\d\d")).any())


def on_days(days: Cells, times: Cells) -> Cells:
    """Dates and times of day, joined as text."""
    days, times = (trimmed(cells.cast(pa.string())) for cells in (days, times))
    return pc.binary_join_element_wise(pc.replace_substring_regex(days, r"[ T]00:00[0:.]*$", ""), times, " ")


def past_midnight(seconds: np.ndarray) -> np.ndarray:
    """Times of day that count on where two rows lie within an hour of each other, across midnight."""
    known = np.flatnonzero(np.isfinite(seconds))
    steps = np.diff(seconds[known])
    wraps = (np.abs(steps) > 23 * 3600) & (np.abs(steps) < DAY)
    if not wraps.any():
        return seconds
    seconds = seconds.copy()
    seconds[known[1:]] -= DAY * np.cumsum(np.sign(steps) * wraps)
    return seconds


def through_the_years(seconds: np.ndarray) -> np.ndarray:
    """Dates with no year go on into the next one, and pass over 29 February unless a row has it."""
    start = _midnight(datetime.datetime(_NO_YEAR, 1, 1))
    if not start <= np.fmin.reduce(seconds) <= np.fmax.reduce(seconds) <= start + 366 * DAY:
        return seconds
    known = np.flatnonzero(np.isfinite(seconds))
    since = seconds[known] - start
    steps = np.diff(since, prepend=since[0])
    years = np.cumsum((np.abs(steps) > 335 * DAY) * -np.sign(steps))
    if np.count_nonzero(np.abs(steps) > 335 * DAY) > 10:  # shuffled rows
        years[:] = 0
    leap = bool(((since > 59 * DAY) & (since < 60 * DAY)).any())
    seconds = seconds.copy()
    seconds[known] += DAY * (years * (365 + leap) - (not leap) * (since >= 60 * DAY))
    return seconds


class Dates:
    """Reads the batches of one time column."""

    def __init__(self) -> None:
        self._zone: str | None = None
        """`known` if the times have offsets, else the name that they all have, which may be empty."""

    @property
    def zoned(self) -> bool:
        return self._zone == "known"

    def seconds(self, cells: Cells, *, lenient: bool) -> np.ndarray:
        """[row, 2]: each time with the day read first, and with the month read first. NaN where that fails."""
        if is_text(cells) and self._zone == "":
            with contextlib.suppress(pa.ArrowInvalid):
                cells[:16].cast(pa.timestamp("us"))  # failing is slow, so fail early
                cells = cells.cast(pa.timestamp("us"))
        if pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
            self._zone = "known" if getattr(cells.type, "tz", None) else ""
            ticks = cells.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            values = ticks / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.type.unit]
            return np.stack([values, values], axis=1)
        if not is_text(cells) and not pa.types.is_temporal(cells.type):
            raise BadCell(0, f"of type {cells.type}", "Set data.time to a column of numbers or dates, or to none.")
        encoded = cells.cast(pa.string()).dictionary_encode(null_encoding="encode")
        text, places = trimmed(pc.utf8_trim(encoded.dictionary, " \"'")), encoded.indices.to_numpy()
        result, zones = _read(text)
        read = ~np.isnan(result).all(axis=1)

        def refuse(wrong: np.ndarray, advice: str, droppable: bool = False) -> None:
            if wrong.any():
                row = int(wrong[places].argmax())
                raise BadCell(row, repr(text[int(places[row])].as_py()), advice, droppable=droppable)

        advice = "A time must be a number, or a date such as 2024-01-31 13:00:00. To ignore it, set data.time=none."
        refuse(mask(text.is_valid()) & ~read & (not lenient), advice, droppable=True)
        if read.any():
            self._zone = str(zones[read][0]) if self._zone is None else self._zone
            advice = "Some times have a time zone that rlx knows, and some do not. Give all an offset, such as +01:00."
            refuse(read & (zones != self._zone), advice)
        return result[places]


def _read(text: Cells) -> tuple[np.ndarray, np.ndarray]:
    """The seconds as [cell, 2], and the kind of each cell's zone."""
    text = pc.replace_substring_regex(text, r"^(\d{8})[T _]?(\d\d):?(\d\d):?(\d\d)", r"\1 \2:\3:\4")
    day, *clock, half, zone, year = pc.extract_regex(text.fill_null("?").cast(pa.string()), _STAMP).flatten()
    hours, minutes, seconds = (
        pc.replace_substring(pc.utf8_lpad(part, 1, "0"), ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
        for part in clock
    )
    half = pc.ascii_lower(half)
    hours = np.where(mask(pc.not_equal(half, "")), hours % 12 + 12 * mask(pc.equal(half, "p")), hours)
    days, zones = (
        part.fill_null("?").dictionary_encode() for part in (pc.binary_join_element_wise(day, year, " "), zone)
    )
    midnights = np.array([_day(name.strip()) for name in days.dictionary.to_pylist()])[days.indices.to_numpy()]
    offsets = {name: zone_offset(name) for name in zones.dictionary.to_pylist()}
    kinds = np.array([name if offset is None else "known" for name, offset in offsets.items()])
    ahead = np.array([offset or 0 for offset in offsets.values()])[zones.indices.to_numpy()]
    return midnights + (hours * 3600 + minutes * 60 + seconds - ahead)[:, None], kinds[zones.indices.to_numpy()]


@functools.lru_cache(maxsize=2**14)
def _day(text: str) -> tuple[float, float]:
    """Its midnight with the day read first, and with the month read first. No text is a time of day alone."""
    if not text:
        return 0, 0
    if not re.search(r"\d\D+\d|\d{8}|\d\W*[^\W\d]{3}|[^\W\d]{3}\W*\d", text) or len(text) > 40:
        return np.nan, np.nan
    numeric = re.fullmatch(r"(?:\D+\s)?(\d\d?)[-/. ]+(\d\d?)(?:[-/. ]+(\d{4}|\d\d))?\.?", text)
    readings = [text, text]
    if numeric:  # dateutil would swap a day and a month that do not fit, and say nothing
        year = numeric[3] or str(_NO_YEAR)
        readings = [f"{year.rjust(3, '0').rjust(4, '2')}-{numeric[3 - day]}-{numeric[day]}" for day in (1, 2)]
    first, second = (
        _parsed(reading, month=int(numeric[3 - day]) if numeric else None) for day, reading in enumerate(readings, 1)
    )
    return first, second


def _parsed(text: str, month: int | None) -> float:
    try:
        found = dateutil.parser.parse(text, _Months(), default=datetime.datetime(_NO_YEAR, 1, 1), ignoretz=True)
    except (ValueError, OverflowError):
        return np.nan
    return _midnight(found) if month in (None, found.month) else np.nan


def _midnight(day: datetime.datetime) -> float:
    return day.replace(tzinfo=datetime.UTC).timestamp()
