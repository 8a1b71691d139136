"""Missing readings: the numbers that stand for them, and holding a column's last value in their place."""

import warnings
from pathlib import Path

import numpy as np

from rlx.core.errors import ConfigError
from rlx.data.chunks import Spool, spans
from rlx.data.readers.log import Rows, width_of
from rlx.data.settings import Duration, ReadingSettings


def length_of(key: str, value: Duration, times: np.ndarray | None, *, dated: bool) -> float:
    """A setting's length of time, in the units of `times`, or in rows if there are none."""
    import pandas

    if not isinstance(value, str):
        return value
    try:
        with warnings.catch_warnings(action="ignore"):  # about spellings that pandas will drop
            seconds = pandas.Timedelta(value.strip().lower()).total_seconds()
    except (ValueError, OverflowError):
        seconds = 0
    if not seconds > 0 or not any(map(str.isalpha, value.replace(":", "s"))):
        raise ConfigError(f"{key} must be a length of time, such as 30s, 5min or 1h, but is {value!r}.")
    if dated:
        return seconds
    if times is None:
        raise ConfigError(f"{key} is {value}, but the data has no times. Give a number of rows, or set data.time.")
    for per_second in (1, 1e3, 1e6, 1e9):  # counted from 1970
        if 6e8 < np.nanmax(times) / per_second < 4e9:
            return seconds * per_second
    raise ConfigError(f"{key} is {value}, but the times are plain numbers. Give a number, in their own unit.")


def longest_hold(settings: ReadingSettings, times: np.ndarray | None, *, dated: bool) -> float:
    return np.inf if settings.max_hold is None else length_of("data.max_hold", settings.max_hold, times, dated=dated)


class WithoutCodes:
    """An array with NaN in place of each of some numbers."""

    def __init__(self, array: Rows, codes: tuple[float, ...]) -> None:
        self._array, self.shape, self.dtype = array, array.shape, np.result_type(array.dtype, np.float32)
        self._codes = np.array(codes)

    def __getitem__(self, span: slice) -> np.ndarray:
        values = np.array(self._array[span], dtype=self.dtype)
        with np.errstate(over="ignore"):  # a code may have passed through float32 on its way to the file
            values[np.isin(values.astype(np.float32), self._codes.astype(np.float32))] = np.nan
        return values


def hold(
    array: Rows, ends: np.ndarray, times: np.ndarray | None, longest: float, path: Path
) -> tuple[np.ndarray, np.ndarray]:
    """The array with each NaN replaced by its column's last value, and how many were replaced in each column.

    A value is held past an episode's end only if the same clock runs on.
    """
    width, spool = width_of(array), Spool(path, np.result_type(array.dtype, np.float32))
    breaks = ends if times is None else ends & ~np.append(times[1:] > times[:-1], False)
    times = np.arange(len(ends)) if times is None else times
    starts = np.maximum.accumulate(np.where(np.roll(breaks, 1), np.arange(len(ends)), 0))
    last_row, last_value, counts = np.full(width, -1), np.full(width, np.nan), np.zeros(width, dtype=np.int64)
    for span in spans(len(ends), 4 * width):
        values = np.vstack([last_value, np.asarray(array[span]).reshape(-1, width)])
        blank = np.isnan(values)
        places = np.maximum.accumulate(np.where(blank, 0, np.arange(len(values))[:, None]), axis=0)[1:]
        rows, values = np.where(places > 0, span.start + places - 1, last_row), np.take_along_axis(values, places, 0)
        last_row, last_value = rows[-1], values[-1]
        fresh = (rows >= starts[span, None]) & (times[span, None] - times[rows] <= longest * (1 + 1e-9))
        counts += (fresh & blank[1:]).sum(axis=0)
        spool.append(np.where(fresh, values, np.nan))
    return spool.finish(), counts
