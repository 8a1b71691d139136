"""A clock of even steps, and each tag's value at its ticks."""

from typing import NamedTuple

import numpy as np

from rlx.data.dataset import check_size

_FEW_VALUES = 10
_SLACK = 1e-4
"""As a share of the clock's step. It covers the rounding of times."""


class Series(NamedTuple):
    """In rising order of time. NaN is a record that says that the value is missing."""

    times: np.ndarray
    values: np.ndarray

    def step(self) -> float | None:
        """The time between records, if the tag is logged by the clock and not when it changes."""
        steps, values = np.diff(self.times[:100_000]), self.values[:100_000]
        if len(steps) < 3 or (self.has_few_values() and (values[1:] != values[:-1]).all()):
            return None
        usual = float(np.median(steps))
        return usual if np.mean(np.abs(steps - usual) <= 0.25 * usual) >= 0.7 else None

    def has_few_values(self) -> bool:
        values = np.unique(self.values[:100_000])
        whole = bool((np.round(values) == values)[~np.isnan(values)].all())
        return len(values) <= _FEW_VALUES and (whole or len(self.values) >= 4 * len(values))


def phase_of(times: np.ndarray, period: float) -> float:
    """Ticks are at whole multiples of the period, unless the records keep to another beat of that length."""
    beat = np.exp(2j * np.pi * (np.nan_to_num(times[:100_000]) % period) / period).mean()
    phase = float(np.angle(beat)) / (2 * np.pi)
    return phase * period if abs(beat) > 0.9 and abs(phase) > 0.05 else 0.0


def ticks_among(times: np.ndarray, period: float, outage: float, apart: np.ndarray) -> np.ndarray:
    """The multiples of the period from the first of the sorted times to the last, but none in a longer `outage`.

    `apart` marks the steps from one time to the next that lead into another episode.
    """
    breaks = np.flatnonzero((np.diff(times) > outage) | apart)
    firsts = np.ceil(times[np.append(0, breaks + 1)] / period - 0.1)
    counts = (np.floor(times[np.append(breaks, -1)] / period + 0.1) - firsts + 1).astype(np.int64)
    check_size(rows=int(counts.sum()))
    return np.unique(np.arange(counts.sum()) + np.repeat(firsts - np.cumsum(counts) + counts, counts)) * period


def on_the_beat(series: Series, period: float) -> Series:
    """A tag that is read about once in a step may be read a little early or late. That reading is the tick's."""
    if len(series.times) > 1 and np.median(np.diff(series.times[:100_000])) < period / 2:
        return series
    nearest = np.round(series.times / period) * period
    return Series(np.where(np.abs(series.times - nearest) <= period / 10, nearest, series.times), series.values)


def _latest(series: Series, times: np.ndarray, period: float) -> np.ndarray:
    return np.searchsorted(series.times, times + _SLACK * period, side="right") - 1


def last_known(series: Series, ticks: np.ndarray, period: float, oldest: np.ndarray) -> np.ndarray:
    """The latest value at each tick, so no reading comes from the future. NaN if it is from before `oldest`."""
    rows = _latest(series, ticks, period)
    return np.where((rows >= 0) & (series.times[rows] >= oldest - _SLACK * period), series.values[rows], np.nan)


def applied(series: Series, ticks: np.ndarray, period: float, oldest: np.ndarray) -> np.ndarray:
    """An action's mean from each tick to the next or, if it has a few settings, the one in force halfway."""
    at_tick = last_known(series, ticks, period, oldest)
    if series.has_few_values():
        return np.where(np.isnan(at_tick), np.nan, series.values[_latest(series, ticks + period / 2, period)])
    (times, values), gaps = series, np.append(0, np.cumsum(np.isnan(series.values)))
    areas = np.append(0, np.cumsum(np.nan_to_num(values[:-1]) * np.diff(times)))
    first, last = _latest(series, ticks, period), _latest(series, ticks + period * (1 - 2 * _SLACK), period)
    before, after = (
        areas[rows] + values[rows] * (at - times[rows]) for rows, at in ((first, ticks), (last, ticks + period))
    )
    means = np.where(np.isnan(at_tick) | (gaps[last + 1] > gaps[first]), np.nan, (after - before) / period)
    return np.where(first == last, at_tick, means)


def total(series: Series, ticks: np.ndarray, period: float, of_none: float) -> np.ndarray:
    """The sum of the records from each tick to the next."""
    places = np.searchsorted(ticks, series.times + _SLACK * period, side="right") - 1
    inside = (places >= 0) & (series.times < ticks[places] + period * (1 - _SLACK))
    sums, counts = (np.bincount(places[inside], weights, len(ticks)) for weights in (series.values[inside], None))
    return np.where(counts > 0, sums, of_none)
