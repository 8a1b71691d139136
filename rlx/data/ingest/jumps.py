"""Finding resets that the end flags miss, from how far the observations move between rows."""

from dataclasses import dataclass

import numpy as np

from rlx.data.chunks import spans
from rlx.data.ingest.scan import rows_of
from rlx.data.readers.log import Log


@dataclass(frozen=True, kw_only=True)
class Jumps:
    """Each is a boolean for every row, about the way from it to the next row."""

    crossing: np.ndarray
    """The step would be taken as a transition, but moves as far as a reset does."""
    broken: np.ndarray
    """The stored next observation is not the next row's, though no episode ends here."""
    late: np.ndarray
    """An episode ends here, yet the path goes smoothly on for one more row, and only then jumps."""


def find_jumps(log: Log, spread: np.ndarray, ends: np.ndarray, terminals: np.ndarray) -> Jumps:
    moves, continues = _distances(log, spread)
    none = np.zeros(len(ends), dtype=bool)
    paired = ~ends if continues is None else continues
    broken = none if continues is None else ~continues & ~ends & np.isfinite(moves)
    # The first step of each episode is left out of what is usual, since a late reset lands there.
    usual = moves[paired & ~np.roll(ends, 1) & np.isfinite(moves)]
    if len(usual) < 3:
        return Jumps(crossing=none, broken=broken, late=none)
    large = np.quantile(usual, 0.9, method="lower")
    # Two unrelated states lie about 1.1 apart, in these units.
    late = ends & (moves <= 2 * large) & np.roll(~ends & (moves > max(3 * large, 0.5)), -1)
    late &= 3 * moves < np.roll(moves, -1)
    crossing = paired & ~terminals & (moves > max(8 * large, 0.8))
    return Jumps(crossing=crossing, broken=broken, late=late)


def _distances(log: Log, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """How far each row is from the next, in deviations; and whether its stored next observation is that row."""
    rows = len(log.ends)
    gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)

    def distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        # Capped, so that a spike in one column does not pass for a reset of them all.
        apart = np.abs(one - other) * gain
        apart[np.isinf(apart)] = np.nan
        return np.minimum(apart, 3.5).sum(axis=1) / max(1, np.count_nonzero(spread))

    moves = np.full(rows, np.nan, dtype=np.float32)
    continues = None if log.next_observations is None else np.zeros(rows, dtype=bool)
    with np.errstate(invalid="ignore", over="ignore"):  # rows that are not finite come out as NaN
        for span in spans(rows - 1, len(spread)):
            chunk = rows_of(log.observations, slice(span.start, span.stop + 1)).astype(np.float64)
            moves[span] = distance(chunk[1:], chunk[:-1])
            if continues is not None:
                continues[span] = distance(chunk[1:], rows_of(log.next_observations, span)) < 1e-3
    return moves, continues


def jump_warnings(log: Log, jumps: Jumps) -> list[str]:
    def first(rows: np.ndarray, shift: int = 0) -> str:
        return log.locate(int(rows.argmax()) + shift)

    def often(rows: np.ndarray) -> str:
        count = np.count_nonzero(rows)
        return f" This happens {count:,} times." if count > 1 else ""

    warnings = []
    if jumps.late.any():
        warnings.append(
            f"An episode is flagged to end at {first(jumps.late)}, but the path goes on to {first(jumps.late, 1)}, "
            f"and the reset comes at {first(jumps.late, 2)}. So a transition crosses the reset.{often(jumps.late)} "
            "Set data.late_resets=true."
        )
    if (crossing := jumps.crossing & ~np.roll(jumps.late, 1)).any():
        warnings.append(
            f"The observations jump from {first(crossing)} to {first(crossing, 1)} as they would at a reset, yet "
            f"that step counts as a transition.{often(crossing)} If it is a reset, set data.split_at_jumps=true."
        )
    if jumps.broken.any():
        warnings.append(
            f"The next observation in {first(jumps.broken)} is not the observation of the row after it, yet no "
            f"episode ends there.{often(jumps.broken)} To end one there, set data.split_at_jumps=true."
        )
    return warnings
