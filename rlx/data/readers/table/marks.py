"""What is known of a table's rows, and the plan by which they go into a log."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(kw_only=True)
class Marks:
    """What is known of each row, in the files' order."""

    groups: np.ndarray
    """The number of its episode id, or else of its file, counting up in order of first appearance. -1 if blank."""
    has_ids: bool
    flags_end: bool
    """Whether an end flag ends an episode. An episode's id overrides the flags, and a batch's does not."""
    times: np.ndarray | None
    time_name: str
    in_seconds: bool
    """Whether the times came from dates or times of day. Plain numbers have no known unit."""
    local_clock: bool
    """Whether the times name no zone, so that summer time moves them."""
    terminals: np.ndarray
    truncations: np.ndarray
    no_action: np.ndarray
    no_reward: np.ndarray
    locate: Callable[[int], str]
    alike: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """Whether each of some rows has the same values as each of as many others."""
    unit_column: Callable[[], str | None]
    """The name of a column that tells apart the rows which share a time."""


@dataclass(kw_only=True)
class Plan:
    """The rows as they go into the log."""

    ends: np.ndarray
    terminals: np.ndarray
    final_states: np.ndarray
    order: np.ndarray | None = None
    """Each row's place in the files, if any row has moved or been left out."""
    times: np.ndarray | None = None
    copies: tuple[np.ndarray, np.ndarray] | None = None
    """The rows that were left out, and those that they are copies of, by their places in the files."""
    warnings: list[str] = field(default_factory=list)

    def places(self, rows: int) -> np.ndarray | None:
        """Where each of the files' rows is in the order, or where the row is that it copies."""
        if self.order is None:
            return None
        places = np.full(rows, -1)
        places[self.order] = np.arange(len(self.order))
        while self.copies and (places < 0).any():  # a copy may be of a copy
            places[self.copies[0]] = places[self.copies[1]]
        return places


def in_order(values: np.ndarray, plan: Plan) -> np.ndarray:
    return values if plan.order is None else values[plan.order]


def where(row: int | np.integer, plan: Plan, marks: Marks) -> str:
    return marks.locate(int(row if plan.order is None else plan.order[row]))


def time_steps(plan: Plan, marks: Marks, times: np.ndarray) -> np.ndarray:
    """From each row's time to the next row's, or NaN where the two are not of one episode."""
    assert marks.times is not None
    steps, timed = np.diff(times), in_order(np.isfinite(marks.times), plan)
    steps[plan.ends[:-1] | ~timed[1:] | ~timed[:-1]] = np.nan
    return steps
