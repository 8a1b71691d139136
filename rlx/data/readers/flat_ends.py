"""Where episodes end among named arrays, in each of the ways that libraries mark it."""

from dataclasses import dataclass, field

import numpy as np

from rlx.core.errors import DataError
from rlx.data.readers.arrays import flags
from rlx.data.readers.interleaving import seams
from rlx.data.readers.log import Rows, width_of

_FLAGS = ("terminals", "timeouts", "dones", "episode_terminals", "episode_starts", "last_rows")


@dataclass(kw_only=True)
class Ends:
    """The fields are as in `Log`."""

    terminals: np.ndarray
    ends: np.ndarray
    timeouts: np.ndarray
    marked: bool
    flagged: bool
    """Whether there is any end flag."""
    tells_apart: bool
    final_states: np.ndarray | None
    order: np.ndarray | None = None
    """Each row's place in the file, if the episodes took turns there. The other fields are in this order."""
    warnings: list[str] = field(default_factory=list)


def read_ends(found: dict[str, Rows], names: dict[str, str], rows: int, *, simulator_state: bool) -> Ends:
    """`found` has each role's array, and `names` its name. OGBench's files hold a `simulator_state`."""

    def is_per_step(role: str) -> bool:
        return role in found and found[role].shape[0] == rows and width_of(found[role]) == 1

    def per_step(role: str) -> np.ndarray:
        if not is_per_step(role):
            raise DataError(
                f"{names[role]} has {found[role].shape[0]:,} rows of {width_of(found[role])}, "
                f"but needs one value for each of the {rows:,} rows of {names['actions']}."
            )
        return np.asarray(found[role][:]).reshape(-1)

    none, marks = np.zeros(rows, dtype=bool), {}
    ends = found.get("episode_ends") if "episode_ids" not in found else None
    if ends is None and "episode_ids" not in found and (stops := _stops(found, names, rows)) is not None:
        ends = np.isin(np.arange(1, rows + 1), stops)
    if ends is not None and "terminals" in found and found["terminals"].shape == (ends.sum(),) != (rows,):
        marks["terminals"] = none.copy()  # imitation has one for each episode
        marks["terminals"][ends] = flags(names["terminals"], found["terminals"][:])
    marks = {role: flags(names[role], per_step(role)) for role in _FLAGS if role in found and role not in marks} | marks
    terminals, timeouts = marks.get("terminals", none), marks.get("timeouts", none)
    timeouts = timeouts | (marks.get("dones", none) & ~terminals)
    if "done" in names.get("terminals", "").lower() and terminals[timeouts].all():
        terminals = terminals & ~timeouts  # such a `done` is set at ends of both kinds

    masked = is_per_step("continues") and bool(np.isin(per_step("continues"), (0, 1)).all())
    cut_only = "terminals" in marks and simulator_state and not {"rewards", "timeouts"} & set(found)
    if masked or cut_only:  # OGBench's `terminals` is a cut, and only a mask of 0 is the task's end
        cuts, terminals = terminals | timeouts, per_step("continues") == 0 if masked else none
        ends = cuts if ends is None and cuts.any() else ends
    if is_per_step("valids") and "next_observations" not in found and "terminals" in marks:
        ends, terminals = per_step("valids") == 0, terminals & masked  # OGBench's compact form
    for role in ("episode_terminals", "last_rows"):  # d3rlpy v1 may flag a terminal on more than one row of an episode
        ends = marks.get(role) if ends is None else ends
    if ends is None and "episode_starts" in marks:
        ends = np.append(marks["episode_starts"][1:], True)
    result = Ends(
        terminals=terminals,
        ends=terminals | timeouts if ends is None else ends,
        timeouts=timeouts,
        marked=ends is not None,
        flagged=bool(marks) or masked,
        tells_apart=bool({"timeouts", "dones", "episode_terminals", "last_rows"} & set(marks))
        or (masked and bool(marks)),
        final_states=marks.get("last_rows"),
    )
    if "episode_ends" in found:  # a row of a vector environment's buffer may hold several episodes
        result.ends = result.ends | timeouts | (terminals & ~np.roll(terminals, -1))
    return _by_id(result, per_step("episode_ids"), names["episode_ids"]) if "episode_ids" in found else result


def _stops(found: dict[str, Rows], names: dict[str, str], rows: int) -> np.ndarray | None:
    """The row after each episode, from imitation's split points, NeoRL's first rows, or the episodes' lengths."""
    if "lengths" in found and found["lengths"].shape[0] < rows and np.sum(found["lengths"][:]) == rows:
        return np.cumsum(found["lengths"][:])
    if "indices" not in found or found["indices"].shape[0] >= rows:
        return None
    stops = np.append(np.asarray(found["indices"][:]).reshape(-1), rows).astype(np.int64)
    stops = stops[int(stops[0] == 0) : len(stops) - int(len(stops) > 1 and stops[-2] == rows)]
    if (np.diff(stops, prepend=0) <= 0).any():
        raise DataError(
            f"{names['indices']} must be the rising rows at which episodes start. If it is something else, rename it."
        )
    return stops


def _by_id(marks: Ends, ids: np.ndarray, name: str) -> Ends:
    if len(blank := np.flatnonzero(ids != ids)):
        raise DataError(f"{name} is nan in row {blank[0]}. Give every row an episode id.")
    marks.ends, marks.marked = np.append(ids[1:] != ids[:-1], True), True
    if len(set(ids[marks.ends].tolist())) == np.count_nonzero(marks.ends):
        return marks
    _, firsts, numbers = np.unique(ids, return_index=True, return_inverse=True)
    order = np.argsort(firsts[numbers], kind="stable")
    ends = np.append(ids[order][1:] != ids[order][:-1], True)
    marks.ends = ends | seams(order, ends, marks.terminals | marks.timeouts, marks.warnings)
    marks.order, marks.terminals, marks.timeouts = order, marks.terminals[order], marks.timeouts[order]
    marks.final_states = None if marks.final_states is None else marks.final_states[order]
    return marks
