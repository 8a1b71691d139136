"""One rising time for all of a historian's records, through changes of summer time and over several episodes."""

from collections.abc import Iterable

import numpy as np

from rlx.data.readers.table.zones import clock_changes

_HOUR = 3600


class SummerTime:
    """Finds where a local clock is put back, from any tag whose times step back there."""

    def __init__(self, times_by_tag: Iterable[np.ndarray]) -> None:
        self._hours = np.unique([
            times[row + 1] // _HOUR * _HOUR for times in times_by_tag for row in clock_changes(times)[0]
        ])  # fmt: skip
        """The start of each hour that is shown twice."""

    def steady(self, times: np.ndarray) -> np.ndarray:
        """One tag's times, in the file's order, as a clock would show them that was never put back."""
        shifted = (
            times + _HOUR * np.searchsorted(self._hours + _HOUR, times, side="right") if len(self._hours) else times
        )
        for start in self._hours:
            rows = np.flatnonzero((times >= start) & (times < start + _HOUR))
            shifted[rows[1:][np.cumsum(np.diff(times[rows]) <= 0) > 0]] += _HOUR
        return shifted

    def shown(self, times: np.ndarray) -> np.ndarray:
        changes = self._hours + _HOUR * np.arange(1, len(self._hours) + 1)
        return times - _HOUR * np.searchsorted(changes, times, side="right")


class Lanes:
    """Lays the episodes' times end to end, each moved by a whole number of periods, so that they never overlap."""

    def __init__(self, times: np.ndarray, episodes: np.ndarray | None, period: float, phase: float) -> None:
        self._moves, self._starts = np.array([-phase]), np.array([-np.inf])
        if episodes is not None:
            firsts, lasts = np.full(episodes.max() + 1, np.inf), np.full(episodes.max() + 1, -np.inf)
            np.fmin.at(firsts, episodes, times)
            np.fmax.at(lasts, episodes, times)
            firsts, lasts = (np.nan_to_num(side - phase, posinf=0, neginf=0) // period for side in (firsts, lasts))
            lengths = lasts - firsts + 4 + 24 * _HOUR // period  # with room for the hours that summer time adds
            self._starts = (np.cumsum(lengths) - lengths) * period
            self._moves = self._starts + period - firsts * period - phase

    def laid(self, times: np.ndarray, episodes: np.ndarray | None) -> np.ndarray:
        return times + self._moves[0 if episodes is None else episodes]

    def episode_of(self, laid: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._starts, laid, side="right") - 1

    def start_of(self, laid: np.ndarray) -> np.ndarray:
        return self._starts[self.episode_of(laid)]

    def own(self, laid: np.ndarray) -> np.ndarray:
        return laid - self._moves[self.episode_of(laid)]
