"""Mending episodes whose resets the end flags miss or misplace. Each rule gives a note of what it did."""

from collections.abc import Iterator

import numpy as np

from rlx.data.ingest.jumps import Moves, distances_from
from rlx.data.ingest.structure import Structure
from rlx.data.readers.log import Log


def _where(log: Log, rows: np.ndarray, shift: int = 0) -> str:
    count = np.count_nonzero(rows)
    return log.locate(int(rows.argmax()) + shift) + (f", and {count - 1:,} more like it" if count > 1 else "")


def join_runs_of_terminals(log: Log, structure: Structure, moves: Moves) -> Iterator[str]:
    """In AntMaze, every step at the goal is terminal, and the path runs on."""
    terminals = structure.terminals
    running = terminals & np.roll(terminals, -1)
    if log.marked_episodes or running.sum() < max(terminals.sum() / 2, 6) or moves.smooth[running].mean() < 0.9:
        return
    timeouts = np.zeros_like(terminals) if log.timeouts is None else log.timeouts
    goes_on = terminals & ~timeouts & moves.smooth
    if not timeouts.any() and moves.smooth[terminals & ~running].mean() < 0.8:  # a reset ends each run
        goes_on &= running
    structure.join_at(goes_on)
    yield f"The path runs on after the terminal in {_where(log, goes_on)}. No episode starts there."


def mend_late_resets(log: Log, structure: Structure, moves: Moves) -> Iterator[str]:
    """Gymnasium's vector environments take one more step after an episode's end, which is the reset."""
    flagged = structure.ends & ~np.append(structure.ends[1:-1], [False, True])[-len(moves.size) :]
    flagged &= np.isfinite(moves.size)
    after = np.roll(moves.size, -1)
    late = flagged & moves.smooth & np.roll(moves.sudden, -1) & (after > np.maximum(3 * moves.size, 3 * moves.large))
    if not late.any() or late.sum() < 0.3 * flagged.sum() or moves.smooth[flagged].mean() < 0.9:
        return
    from_first = distances_from(log, np.arange(len(late)) == 0, moves.gain)
    if np.median(from_first[np.roll(late, 2)]) > 1.3 * np.median(from_first[np.roll(late, 1)]):
        return  # the first step from each start is a large one
    structure.delay_ends(flagged & moves.smooth)
    yield (
        f"An episode is flagged to end at {_where(log, late)}, but the reset comes at {log.locate(late.argmax() + 2)}. "
        "The row between was taken as its last observation. If that is wrong, set data.split_at_jumps=false."
    )


def cut_at_resets(log: Log, structure: Structure, moves: Moves, *, every_jump: bool) -> Iterator[str]:
    """Drop the steps that cross a reset. A plant's trips and changes of set point are real steps, and stay."""
    ends, none = structure.ends, np.zeros_like(structure.ends)
    broken = none if moves.continues is None else ~moves.continues & ~ends
    paired = (~ends if moves.continues is None else moves.continues) & ~structure.terminals & structure.usable()
    clear = paired & (moves.size > max(8 * moves.large, 0.8))
    inner, resets = paired & ~ends, clear if every_jump else none
    if (moves.jumps | moves.abrupt)[inner].any():
        timed = _at_one_length(inner, moves, structure.row_numbers())
        resets = resets | (timed if timed.any() else _back_at_the_start(log, inner, moves, ends))
    flagged = paired & ends & np.isfinite(moves.size)
    if flagged.any() and moves.jumps[flagged].mean() >= 0.3:  # the stored next observation is the reset's
        resets = resets | flagged
    structure.cut_at(resets, broken)
    if resets.any():
        yield (
            f"The observations jump as at a reset after {_where(log, resets)}. Each such step was dropped, and ends an "
            "episode. If they are real, set data.split_at_jumps=false."
        )
    if broken.any():
        yield (
            f"The next row does not follow from the next observation in {_where(log, broken)}. An episode ends at "
            "each, so returns are those of the pieces. If the rows were shuffled, put them back in order."
        )
    if (kept := clear & moves.sudden & ~resets).any():
        yield (
            f"The observations jump after {_where(log, kept)}, but neither at a fixed length nor back to the start, so "
            "those steps stay, as a plant's trips do. If they are resets, set data.split_at_jumps=true."
        )


def cut_at_other_frames(log: Log, structure: Structure) -> Iterator[str]:
    """With images alone, the one sign of a reset is a stored next frame that is not the next row's."""
    if log.frames is None or log.frames.following is None:
        return
    broken = (log.frames.following != np.roll(log.frames.current, -1)) & ~structure.ends
    if broken.any():
        structure.cut_at(np.zeros_like(broken), broken)
        yield (
            f"The next row's images are not the next observation's in {_where(log, broken)}. An episode ends at each. "
            "If they differ only by noise, set data.split_at_jumps=false."
        )


def _at_one_length(inner: np.ndarray, moves: Moves, numbers: np.ndarray) -> np.ndarray:
    """Every so many rows, if the jumps keep to that length. A reset to a nearby state is then caught too."""
    if not (jumps := inner & moves.jumps).any():
        return jumps
    lengths = np.diff(numbers[jumps], prepend=0)
    length = int(np.bincount(np.where(lengths > 0, lengths, numbers[jumps]).clip(max=10**6)).argmax())
    due = inner & (numbers % length == 0)
    met = np.count_nonzero(due & jumps)
    return due & (length >= 3 and met >= max(2, 0.3 * due.sum(), 0.6 * jumps.sum()))


def _back_at_the_start(log: Log, inner: np.ndarray, moves: Moves, ends: np.ndarray) -> np.ndarray:
    """The jumps that land where episodes start, if nearly all jumps do and that is no chance."""
    starts = np.roll(ends, 1)
    distances = distances_from(log, starts, moves.gain)
    known = distances[starts & np.isfinite(distances)]
    lands = np.roll(distances <= 0.5 + 1.5 * np.quantile(known, 0.9), -1) if len(known) else np.zeros_like(ends)
    for jumps in (inner & moves.jumps, inner & moves.abrupt):
        if jumps.any() and lands[jumps].mean() >= 0.8 and lands.mean() < 0.5 and lands.mean() ** jumps.sum() <= 0.25:
            return inner & lands & (moves.jumps | moves.abrupt)
    return np.zeros_like(ends)
