"""Times that a table has twice: in an hour that is repeated, in copied rows, or in the rows of several units."""

import numpy as np

from rlx.core.errors import DataError
from rlx.core.wording import counted
from rlx.data.readers.table.marks import Marks, Plan, in_order, time_steps, where
from rlx.data.readers.table.zones import clock_changes, in_a_repeated_hour


def through_clock_changes(plan: Plan, marks: Marks, times: np.ndarray) -> np.ndarray:
    """The times as a clock would show them that was never put back or forward."""
    back, forward = clock_changes(times, plan.ends)
    rows = np.arange(len(times)) if plan.order is None else plan.order
    # Two exports that overlap by an hour also step back, but to a copy of an earlier row.
    earlier = np.array([np.flatnonzero(times[: row + 1] <= times[row + 1]).max(initial=0) for row in back], dtype=int)
    back = back[~marks.alike(rows[earlier], rows[back + 1])]
    if not len(changes := np.concatenate([back, forward])):
        return times
    hours = np.zeros(len(times))
    hours[back + 1], hours[forward + 1] = 1, -1
    plan.warnings.append(
        f"{marks.time_name} changes to or from summer time {counted(len(changes), 'time')}, first in "
        f"{where(changes.min() + 1, plan, marks)}. The rows keep the file's order there, and no episode ends."
    )
    return times + 3600 * np.cumsum(hours)


def without_copies(plan: Plan, marks: Marks, times: np.ndarray) -> np.ndarray:
    """Leave out each row that has the time and all the values of an earlier one."""
    if not ((times[1:] <= times[:-1]) & ~plan.ends[:-1]).any():
        return times
    groups, rows = np.cumsum(np.roll(plan.ends, 1)), np.arange(len(times)) if plan.order is None else plan.order
    by_time = np.lexsort((times, groups))
    again = np.flatnonzero((np.diff(times[by_time]) == 0) & (np.diff(groups[by_time]) == 0))
    first, second = by_time[again], by_time[again + 1]
    copied = marks.alike(rows[first], rows[second])
    if not marks.in_seconds and (copied.sum() < 0.9 * len(copied) or (marks.terminals | marks.truncations).any()):
        copied &= second == first + 1  # episodes that each count from 0 may well start alike
    if not copied.any():
        return times
    plan.warnings.append(
        f"{counted(int(copied.sum()), 'row')} had the time and the values of an earlier one, and went unread. "
        f"The first is {where(second[copied].min(), plan, marks)}."
    )
    plan.copies = rows[second[copied]], rows[first[copied]]
    plan.order, groups = np.delete(rows, second[copied]), np.delete(groups, second[copied])
    plan.ends = np.append(groups[1:] != groups[:-1], True)
    return np.delete(times, second[copied])


def unclear_order(marks: Marks, fault: str) -> DataError:
    unit = marks.unit_column()
    return DataError(
        f"{fault}, so the order of the rows is not clear. If several units or runs share the table, set data.episode "
        f"to the column that tells them apart{f', such as {unit}' if unit else ''}. Else set data.time=none to keep "
        "the file's order or, if such rows are few, data.missing=split to end an episode at each.",
        {"data.episode": unit} if unit else None,
    )


def check_repeats(plan: Plan, marks: Marks, times: np.ndarray, *, drop: bool) -> np.ndarray:
    """Refuse rows that share a time and differ. The result is the times, with a clock's rounding evened out."""
    steps = time_steps(plan, marks, times)
    repeated = np.flatnonzero((steps == 0) & ~(in_order(marks.no_action, plan) & plan.ends)[1:])
    if not len(repeated) or (marks.has_ids and not (steps > 0).any()):  # such as each batch's day
        return times
    period, times = np.median(steps[steps > 0]) if (steps > 0).any() else 0, times.copy()
    before, after = (np.append(steps, np.nan)[repeated + side] for side in (-1, 1))
    early, late = (np.abs(step - 2 * period) < 0.1 * period for step in (after, before))
    times[repeated[early] + 1] += period
    times[repeated[late & ~early]] -= period
    if not len(repeated := repeated[~early & ~late]):
        return times
    fault = (
        f"{marks.time_name} repeats the time before it, with other values, in {counted(len(repeated), 'row')}, first "
        f"in {where(repeated[0] + 1, plan, marks)}"
    )
    assert marks.times is not None
    sorted_through_autumn = marks.local_clock and in_a_repeated_hour(in_order(marks.times, plan)[repeated])
    if not sorted_through_autumn and (not drop or len(repeated) > len(steps) / 5):
        raise unclear_order(marks, fault)
    plan.ends[np.concatenate([repeated[repeated > 0] - 1, repeated, repeated + 1])] = True
    plan.warnings.append(f"{fault}. No transition leads to or from such rows.")
    return times
