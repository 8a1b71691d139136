"""Values that no sound sensor or actuator gives: wild ones, and readings that are frozen."""

import re

import numpy as np

from rlx.core.errors import DataError
from rlx.core.wording import counted
from rlx.data.chunks import spans
from rlx.data.ingest.scan import Scan, columns_of, names_of, rows_of
from rlx.data.readers.log import Log, width_of
from rlx.data.settings import ReadingSettings

_CODE = re.compile(
    r"-?(9{3,}(\.9+)?|9{2,}\.9{2,}|8{4,}|[67]999|327\.?6\.?[78]|655\.?3\.?[56]|21474836\d\d|42949672\d\d)|-99(\.9+)?"
)
"""The numbers that loggers write for a missing reading."""
_FEWEST_ROWS, _FAR = 10, 5
"""A lone value is wild if it lies `_FAR` times as far from the others as those lie from one another."""
_FROZEN_ROWS = 18


def refuse_wild_values(
    log: Log, scans: dict[str, Scan], sound: dict[str, np.ndarray], settings: ReadingSettings
) -> None:
    """One such value would flatten its column, or become the policy's bound. `sound` has each array's rows to judge."""
    found = []
    for name in [name for name in ("observations", "actions", "next_observations", "rewards") if name in scans]:
        rows, scan = np.flatnonzero(sound[name]), scans[name]
        if len(rows) < _FEWEST_ROWS or not len(scan.low):
            continue
        far = np.maximum(scan.high - scan.mean, scan.mean - scan.low) > min(12, 0.5 * len(rows) ** 0.5) * scan.spread
        coded = [_is_code(low) or _is_code(high) for low, high in zip(scan.low, scan.high, strict=True)]
        negative = (scan.low < 0) & (np.round(scan.low, 6) % 1 == 0) & (name != "actions")
        if name == "rewards":  # a rare prize or penalty is no fault
            far = negative = np.zeros(1, dtype=bool)
        suspects = np.flatnonzero((far | coded | negative) & (scan.spread > 0))
        for column, values in columns_of(getattr(log, name), suspects):
            values = values[rows].astype(np.float64)
            wild = _wild(values) | _wild(-values, flipped=True)
            if wild.any() and (name != "rewards" or _is_code(values[wild][0])):
                found.append((names_of(log, name)[column], rows[wild], values[wild], values[~wild]))
    if not found:
        return
    cells = [
        f"{name} is {wild[0]:.10g} in {log.locate(int(rows[0]))}"
        + f", and as wild in {counted(len(rows) - 1, 'more row')}" * (len(rows) > 1)
        + f", while its other values run from {others.min():.6g} to {others.max():.6g}."
        for name, rows, wild, others in found[:5]
    ]
    codes = sorted(
        {*settings.missing_values, *(float(f"{value:.9g}") for *_, wild, _ in found for value in wild[:100])}
    )
    codes = [int(code) if code % 1 == 0 and abs(code) < 1e15 else code for code in codes]
    raise DataError(
        f"{' '.join(cells)} Mend it or, if that stands for a missing value, set data.missing_values={codes[:20]}. "
        "If it is real, set data.trust_values=true.",
        {"data.missing_values": codes},
    )


def _is_code(value: float) -> bool:
    return bool(1e20 <= abs(value) < np.inf or _CODE.fullmatch(f"{value:.10g}" if value % 1 == 0 else f"{value:.6g}"))


def _wild(values: np.ndarray, *, flipped: bool = False) -> np.ndarray:
    """Which values lie far above the rest. If `flipped`, they are the negatives of the real ones."""
    ranked, lone = np.sort(values), max(2, len(values) // 1000)
    top, below = ranked[-1], ranked[ranked < ranked[-1]]
    if not len(below):
        return np.zeros(len(values), dtype=bool)
    # The far side is taken without its own wild values, which would hide these.
    bottom = (
        below[min(lone, len(below) // 10)] if not _is_code(below[0]) else below[below > below[0]].min(initial=below[-1])
    )
    reach, varied = below[-1] - bottom, len(np.unique(below[:: len(below) // 1000 + 1])) > 4
    if _is_code(-top if flipped else top) and top - below[-1] > reach and (varied or abs(top) > 900):
        return np.asarray(values == top)
    if flipped and top > 0 >= below[-1] and top % 1 == 0 and varied and top - below[-1] > _FAR * reach:
        return np.asarray(values == top)  # a negative number in a column that has no other
    edges = ranked[-lone - 1 :]
    for edge in edges[:-1][np.diff(edges) > _FAR * (edges[:-1] - bottom)]:
        wild, rest = values > edge, ranked[ranked <= edge]
        lasting = (wild[2:] & wild[1:-1] & wild[:-2]).any()  # as a trip is
        if (
            not lasting
            and np.ptp(np.quantile(rest, [0.2, 0.8])) > 0
            and (varied or _is_code(top) or top > 50 * abs(edge))
        ):
            return np.asarray(wild)
    return np.zeros(len(values), dtype=bool)


def frozen_rows(log: Log, scan: Scan) -> tuple[np.ndarray, list[str]]:
    """The rows in which a reading that otherwise never rests repeats its value, and a note for each such reading."""
    rows, stride = len(log.ends), _FROZEN_ROWS // 3
    frozen, notes, resting = np.zeros(rows, dtype=bool), [], np.zeros(len(scan.spread))
    for span in spans(rows, width_of(log.observations)):
        some = rows_of(log.observations, span)[::stride]
        resting += ((some[2:] == some[1:-1]) & (some[1:-1] == some[:-2])).sum(axis=0)
    for column, values in columns_of(log.observations, np.flatnonzero((resting > 0) & (resting < 0.4 * rows / stride))):
        inside = (values > scan.low[column]) & (values < scan.high[column]) & (values != 0)  # it may rest at a limit
        if (still := _frozen(values, inside, log.ends)).any():
            frozen |= still
            notes.append(
                f"{names_of(log, 'observations')[column]} is frozen at {values[still][0]:.6g} from "
                f"{log.locate(int(still.argmax()) - 1)}, and in {counted(int(still.sum()), 'row')} in all, which were "
                "dropped. If it truly stood still, set data.trust_values=true."
            )
    return frozen, notes


def _frozen(values: np.ndarray, inside: np.ndarray, ends: np.ndarray) -> np.ndarray:
    moves = np.diff(values, prepend=np.nan)
    moves[np.roll(ends, 1)] = np.nan
    firsts = np.flatnonzero(moves != 0)
    lengths, frozen = np.diff(firsts, append=len(values)), np.zeros(len(values), dtype=bool)
    others = moves[~np.repeat(lengths >= _FROZEN_ROWS, lengths) & np.isfinite(moves)]
    if len(others) < _FROZEN_ROWS or np.mean(others == 0) > 0.2:
        return frozen
    usual, noisy = np.median(np.abs(others)), np.mean(others[1:] * others[:-1] < 0) > 0.15
    for first, length in zip(firsts[lengths >= _FROZEN_ROWS], lengths[lengths >= _FROZEN_ROWS], strict=True):
        # A value that settles slows down first, and a ramp that was held goes on from where it stood.
        lively = first > 5 and np.median(np.abs(moves[first - 4 : first + 1])) > 0.1 * usual
        jumps = first + length < len(values) and abs(moves[first + length]) > 3 * usual
        if inside[first] and lively and (noisy or jumps):
            frozen[first + 1 : first + length] = True
    return frozen
