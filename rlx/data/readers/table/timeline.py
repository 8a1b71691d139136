"""One rising time for all of a historian's records, through changes of summer time and over several episodes."""

from collections.abc import Iterable

import numpy as np

from rlx.data.readers.table.zones import clock_changes

_HOUR = 3600


class SummerTime:
    """Finds where a local clock is put back or forward, from any tag whose times show it."""

    def __init__(self, times_by_tag: Iterable[np.ndarray]) -> None:
        gains: dict[float, int] = {}
        for times in times_by_tag:
            gains |= {times[row + 1] // _HOUR * _HOUR: _HOUR for row in clock_changes(times)[0]}
            times = np.sort(times)
            gains |= {times[row : row + 2].mean() // _HOUR * _HOUR: -_HOUR for row in clock_changes(times)[1]}
        self._hours = np.array(sorted(gains))
        """The start of each hour that is shown twice, or skipped."""
        self._gains = np.array([gains[hour] for hour in self._hours])
        self._ahead = np.append(0, np.cumsum(self._gains))

    def steady(self, times: np.ndarray) -> np.ndarray:
        """One tag's times, in the file's order, as a clock would show them that was never changed."""
        if not len(self._hours):
            return times
        shifted = times + self._ahead[np.searchsorted(self._hours + _HOUR, times, side="right")]
        for start in self._hours[self._gains > 0]:
            rows = np.flatnonzero((times >= start) & (times < start + _HOUR))
            shifted[rows[1:][np.cumsum(np.diff(times[rows]) <= 0) > 0]] += _HOUR
        return shifted

    def shown(self, times: np.ndarray) -> np.ndarray:
        changes = self._hours + self._ahead[:-1] + np.maximum(self._gains, 0)
        return times - self._ahead[np.searchsorted(changes, times, side="right")]


class Lanes:
    """Lays the episodes' times end to end, each moved by a whole number of periods, so that they never overlap."""

    def __init__(self, times: np.ndarray, episodes: np.ndarray | None, period: float, phase: float) -> None:
        self._moves, self._starts = np.array([-phase]), np.array([-np.inf])
        if episodes is not None:
            firsts, lasts = np.full(episodes.max() + 1, np.inf), np.full(episodes.max() + 1, -np.inf)
            np.fmin.at(firsts, episodes, times)
            np.fmax.at(lasts, episodes, times)
            firsts, lasts = (np.nan_to_num(side - phase, posinf=0, neginf=0) // period for side in (firsts, lasts))
            room = 4 + 24 * _HOUR // period  # on each side, for the hours that summer time adds or takes
            lengths = lasts - firsts + 2 * room
            self._starts = (np.cumsum(lengths) - lengths) * period
            self._moves = self._starts + (room - firsts) * period - phase

    def laid(self, times: np.ndarray, episodes: np.ndarray | None) -> np.ndarray:
        return times + self._moves[0 if episodes is None else episodes]

    def episode_of(self, laid: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._starts, laid, side="right") - 1

    def start_of(self, laid: np.ndarray) -> np.ndarray:
        return self._starts[self.episode_of(laid)]

    def own(self, laid: np.ndarray) -> np.ndarray:
        return laid - self._moves[self.episode_of(laid)]
