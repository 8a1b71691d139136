"""How far the observations move from row to row. That shows the resets which the end flags miss."""

import functools
from dataclasses import dataclass

import numpy as np

from rlx.data.chunks import evenly_spaced, spans
from rlx.data.ingest.scan import rows_of
from rlx.data.readers.log import Log

_PIECES, _PIECE = 20, 2000


@dataclass(frozen=True, kw_only=True)
class Moves:
    """The arrays have a value for each row, about the way from it to the next row."""

    size: np.ndarray
    """In deviations, as a mean over the columns that `gain` counts. Two unrelated states lie about 1.1 apart."""
    sudden: np.ndarray
    """Most of those columns jump."""
    abrupt: np.ndarray
    """At least one of them jumps far."""
    continues: np.ndarray | None
    """The stored next observation is the next row's."""
    large: float
    """The size that nine steps in ten stay below."""
    gain: np.ndarray
    """1 / deviation for each column that moves smoothly, and 0 for one that is noise or is set, as a set point is."""

    @functools.cached_property
    def jumps(self) -> np.ndarray:
        """A fast swing is none, since the steps beside it are as large."""
        beside = np.fmax(np.roll(self.size, 1), np.roll(self.size, -1))
        return self.sudden & (self.size > max(3 * self.large, 0.5)) & ~(self.size < 1.5 * beside)

    @property
    def smooth(self) -> np.ndarray:
        return self.size <= 3 * self.large


def _apart(one: np.ndarray, other: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Capped, so that a spike in one column does not pass for a reset of them all."""
    with np.errstate(invalid="ignore", over="ignore"):  # rows that are not finite come out as NaN
        apart = np.abs(np.subtract(one, other, dtype=np.float64)) * gain
    apart[np.isinf(apart)] = np.nan
    return np.minimum(apart, 3.5)


def _mean(apart: np.ndarray, gain: np.ndarray) -> np.ndarray:
    return np.asarray(apart[..., gain > 0].sum(axis=-1) / max(1, np.count_nonzero(gain)))


def _ordinary_steps(log: Log, ends: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """A sample of each column's moves. An episode's first step is left out, since a late reset lands there."""
    found, inner = [np.zeros((0, len(gain)))], ~ends & ~np.roll(ends, 1)
    size, few = min(_PIECE, 100_000 // len(gain) + 20), np.count_nonzero(inner) < 3
    for start in evenly_spaced(-(-len(ends) // size), _PIECES) * size:
        rows = rows_of(log.observations, span := slice(start, start + size))
        if log.next_observations is None:
            found.append(_apart(rows[1:], rows[:-1], gain)[inner[span][:-1]])
        else:
            found.append(_apart(rows_of(log.next_observations, span), rows, gain)[inner[span] | few])
    steps = np.concatenate(found)
    return np.asarray(steps[np.isfinite(steps).all(axis=1)])


def measure_moves(log: Log, spread: np.ndarray, ends: np.ndarray) -> Moves:
    everything = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    steps, gain = _ordinary_steps(log, ends, everything), np.zeros_like(spread)
    usual, large, tolerance = np.zeros_like(spread), 0.0, 1e-3
    if len(steps) >= 3:
        usual, moving = _large(steps), (steps > 0).mean(axis=0) > 0.1
        counting = np.ptp(np.quantile(steps, [0.2, 0.8], axis=0), axis=0) <= 1e-4 * usual  # as the hour of the day does
        moving &= ~counting | counting[moving].all()
        gain = everything * (usual < 1) * (moving | ~moving.any())
        large, tolerance = float(_large(_mean(steps, gain))), max(1e-3, np.median(_mean(steps, everything)) / 4)
    size, sudden = np.full(len(ends), np.nan, dtype=np.float32), np.zeros(len(ends), dtype=bool)
    abrupt = sudden.copy()
    continues = None if log.next_observations is None else np.ones(len(ends), dtype=bool)
    for span in spans(len(ends) - 1, len(spread)):
        rows = rows_of(log.observations, slice(span.start, span.stop + 1))
        apart = _apart(rows[1:], rows[:-1], gain)
        size[span] = _mean(apart, gain) if gain.any() else np.nan
        sudden[span] = _mean(apart > np.maximum(2 * usual, 0.05), gain) > 0.5
        abrupt[span] = (apart > np.maximum(4 * usual, 0.5)).any(axis=1)
        if continues is not None:
            off = _mean(_apart(rows[1:], rows_of(log.next_observations, span), everything), everything)
            continues[span] = ~(off > tolerance)
    return Moves(size=size, sudden=sudden, abrupt=abrupt, continues=continues, large=large, gain=gain)


def _large(sizes: np.ndarray) -> np.ndarray:
    """The 90% quantile, unless episodes are so short that it is a reset."""
    middle, high = np.quantile(sizes, [0.5, 0.9], axis=0, method="lower")
    return np.where(middle > 0, np.minimum(high, 5 * middle), high)


def distances_from(log: Log, rows: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """How far each row lies from the middle of those that `rows` marks."""
    pieces = list(spans(len(rows), len(gain)))
    chosen = np.concatenate([rows_of(log.observations, span)[rows[span]][:1000] for span in pieces if rows[span].any()])
    chosen = chosen[np.isfinite(chosen).all(axis=1)]
    middle = np.median(chosen, axis=0) if len(chosen) else np.nan * gain
    return np.concatenate([_mean(_apart(rows_of(log.observations, span), middle, gain), gain) for span in pieces])
