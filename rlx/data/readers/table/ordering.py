"""Putting a table's rows in time order, and finding where its episodes end."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rlx.core.errors import DataError
from rlx.core.wording import counted, duration
from rlx.data.readers.interleaving import seams
from rlx.data.readers.table.zones import clock_changes, in_a_repeated_hour
from rlx.data.settings import ReadingSettings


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


def arrange(marks: Marks, settings: ReadingSettings, sorted_ids: Callable[[], list[int]]) -> Plan:
    """`sorted_ids` gives the groups in the order that they take if rows have to move."""
    rows = len(marks.groups)
    plan = Plan(ends=np.ones(rows, bool), terminals=np.zeros(rows, bool), final_states=np.zeros(rows, bool))
    groups = _filled(marks.groups, marks.groups < 0)
    times = None if marks.times is None else _times(marks, marks.times, groups)
    scattered = bool((groups[1:] < groups[:-1]).any())
    backward = times is not None and bool(((times[1:] < times[:-1]) & (groups[1:] == groups[:-1])).any())
    if marks.has_ids and (scattered or backward):
        plan.order = np.argsort(np.argsort(sorted_ids()).astype(np.int32)[groups], kind="stable").astype(np.int32)
    plan.ends[:-1] = np.diff(_moved(groups, plan)) != 0
    if plan.order is not None and times is None:
        plan.ends |= seams(plan.order, plan.ends, marks.terminals | marks.truncations, plan.warnings)
    del groups

    if times is not None:
        times = _newest_last(plan, _moved(times, plan))
        times = _through_clock_changes(plan, marks, times) if marks.local_clock else times
        times = _put_in_order(plan, marks, _without_copies(plan, marks, times))
    elif not isinstance(settings.max_gap, str):
        raise DataError("data.max_gap is set, but the table has no time column. Name it in data.time.")
    plan.terminals = np.array(_moved(marks.terminals, plan))
    if marks.flags_end:
        _end_at_flags(plan, marks)
    if times is not None:
        plan.times = _check_repeats(plan, marks, times, drop=settings.missing == "split")
        _cut_at_gaps(plan, marks, plan.times, settings)
    _find_final_states(plan, marks)
    return plan


def _moved(values: np.ndarray, plan: Plan) -> np.ndarray:
    return values if plan.order is None else values[plan.order]


def _where(row: int | np.integer, plan: Plan, marks: Marks) -> str:
    return marks.locate(int(row if plan.order is None else plan.order[row]))


def _filled(values: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """Each blank takes the value above it, or the first value if there is none above."""
    if not blank.any():
        return values
    if blank.all():
        return np.zeros_like(values)
    above = np.where(blank, np.int32(blank.argmin()), np.arange(len(values), dtype=np.int32))
    return values[np.maximum.accumulate(above, out=above)]


def _times(marks: Marks, times: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The times without blanks. A final state that has an id and no time comes last in its episode."""
    blank = ~np.isfinite(times)
    filled = _filled(times, blank)
    final = blank & (marks.no_action | marks.no_reward)
    if marks.has_ids and final.any():
        latest = np.full(int(groups.max()) + 1, np.min(filled))
        np.fmax.at(latest, groups, times)
        filled[final] = latest[groups[final]]
    return filled


def _newest_last(plan: Plan, times: np.ndarray) -> np.ndarray:
    """Turn over a table that has its newest row first, so that the rows of a repeated hour keep their order."""
    if np.count_nonzero(times[1:] < times[:-1]) < max(20, 0.9 * np.count_nonzero(~plan.ends)):
        return times
    turned = np.lexsort((-np.arange(len(times)), np.cumsum(np.roll(plan.ends, 1))))
    plan.order = turned if plan.order is None else plan.order[turned]
    plan.warnings.append("The rows run from the newest to the oldest, and were put in order.")
    return times[turned]


def _through_clock_changes(plan: Plan, marks: Marks, times: np.ndarray) -> np.ndarray:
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
        f"{_where(changes.min() + 1, plan, marks)}. The rows keep the file's order there, and no episode ends."
    )
    return times + 3600 * np.cumsum(hours)


def _without_copies(plan: Plan, marks: Marks, times: np.ndarray) -> np.ndarray:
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
        f"The first is {_where(second[copied].min(), plan, marks)}."
    )
    plan.copies = rows[second[copied]], rows[first[copied]]
    plan.order, groups = np.delete(rows, second[copied]), np.delete(groups, second[copied])
    plan.ends = np.append(groups[1:] != groups[:-1], True)
    return np.delete(times, second[copied])


def _put_in_order(plan: Plan, marks: Marks, times: np.ndarray) -> np.ndarray:
    """Sort each group in which time runs backward, or cut it where its clock starts again."""
    backward = (times[1:] < times[:-1]) & ~plan.ends[:-1]
    if not backward.any():
        return times
    assert marks.times is not None
    stops = np.flatnonzero(plan.ends) + 1
    starts = np.concatenate([[0], stops[:-1]])
    flagged = _moved((marks.terminals | marks.truncations) & marks.flags_end, plan)
    flagged[1:] |= flagged[:-1] & _moved(marks.no_action, plan)[1:]
    timed = _moved(np.isfinite(marks.times), plan)
    times = np.require(times, requirements="W")
    first_sorted, restarts = None, []
    for group in np.flatnonzero(np.logical_or.reduceat(np.append(backward, False), starts)):
        start, stop = starts[group], stops[group]
        episode_times = times[start:stop]
        back = np.flatnonzero(backward[start : stop - 1])
        back = back[~flagged[start + back]]
        if not len(back):  # each episode has a clock of its own
            continue
        verdict = _judge(episode_times, timed[start:stop], back)
        if verdict == "unclear":
            where = _where(start + back[0] + 1, plan, marks)
            raise _unclear(marks, f"{marks.time_name} runs backward in {where}, and its values repeat")
        if verdict == "restarts":
            plan.ends[start + back] = True
            restarts.append(start + back + 1)
            continue
        first_sorted = first_sorted or _where(start + back[0] + 1, plan, marks)
        if plan.order is None:
            plan.order = np.arange(len(times), dtype=np.int32)
        order = np.argsort(episode_times, kind="stable")
        plan.order[start:stop] = plan.order[start:stop][order]
        episode_times.sort()
    if first_sorted:
        plan.warnings.append(
            f"The rows were put in order of {marks.time_name}, which first runs backward in {first_sorted}. "
            "Set data.time=none to keep the file's order."
        )
    if restarts:
        plan.warnings.append(
            f"{marks.time_name} starts again {counted(sum(map(len, restarts)), 'time')}, first in "
            f"{_where(restarts[0][0], plan, marks)}, and a new episode starts there. "
            "Set data.episode or data.time if that is wrong."
        )
    return times


def _judge(times: np.ndarray, timed: np.ndarray, back: np.ndarray) -> str:
    """Whether times that step back after the rows `back` are one clock out of order, or a clock that restarts."""
    steps = times[timed]
    steps.sort()
    steps = np.diff(steps)
    if not len(steps):
        return "one clock"
    repeats, least = int((steps == 0).sum()), steps.min()
    if least > 0.5 * np.median(steps, overwrite_input=True):
        return "one clock"
    del steps
    forward = np.diff(times[:100_000])
    forward = forward[forward > 0]
    if len(forward) and (times[back + 1] < times.min() + 0.5 * np.median(forward)).all():
        runs = np.diff(back, prepend=-1, append=len(times) - 1)
        if repeats >= len(back) or runs.min() > 2:
            return "restarts"
    return "one clock" if repeats <= max(1, len(times) // 100) else "unclear"


def _end_at_flags(plan: Plan, marks: Marks) -> None:
    """A flag ends its episode, or the next row does if that holds only the final state."""
    flagged = plan.terminals | _moved(marks.truncations, plan)
    no_action = _moved(marks.no_action, plan)
    early = np.flatnonzero(flagged[:-1] & ~no_action[:-1] & no_action[1:] & ~plan.ends[:-1])
    for values in (flagged, plan.terminals):
        values[early + 1] |= values[early]
        values[early] = False
    plan.ends |= flagged


def _unclear(marks: Marks, fault: str) -> DataError:
    unit = marks.unit_column()
    return DataError(
        f"{fault}, so the order of the rows is not clear. If several units or runs share the table, set data.episode "
        f"to the column that tells them apart{f', such as {unit}' if unit else ''}. Else set data.time=none to keep "
        "the file's order or, if such rows are few, data.missing=split to end an episode at each.",
        {"data.episode": unit} if unit else None,
    )


def _steps(plan: Plan, marks: Marks, times: np.ndarray) -> np.ndarray:
    """From each row's time to the next row's, or NaN where the two are not of one episode."""
    assert marks.times is not None
    steps, timed = np.diff(times), _moved(np.isfinite(marks.times), plan)
    steps[plan.ends[:-1] | ~timed[1:] | ~timed[:-1]] = np.nan
    return steps


def _check_repeats(plan: Plan, marks: Marks, times: np.ndarray, *, drop: bool) -> np.ndarray:
    """Refuse rows that share a time and differ. The result is the times, with a clock's rounding evened out."""
    steps = _steps(plan, marks, times)
    repeated = np.flatnonzero((steps == 0) & ~(_moved(marks.no_action, plan) & plan.ends)[1:])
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
        f"in {_where(repeated[0] + 1, plan, marks)}"
    )
    assert marks.times is not None
    sorted_through_autumn = marks.local_clock and in_a_repeated_hour(_moved(marks.times, plan)[repeated])
    if not sorted_through_autumn and (not drop or len(repeated) > len(steps) / 5):
        raise _unclear(marks, fault)
    plan.ends[np.concatenate([repeated[repeated > 0] - 1, repeated, repeated + 1])] = True
    plan.warnings.append(f"{fault}. No transition leads to or from such rows.")
    return times


def _cut_at_gaps(plan: Plan, marks: Marks, times: np.ndarray, settings: ReadingSettings) -> None:
    steps = _steps(plan, marks, times)
    forward = steps[steps > 0]
    if settings.max_gap == "none" or not len(forward):
        return
    period = float(np.quantile(forward, 0.5, method="lower", overwrite_input=True))
    forward -= period
    jitter = float(np.quantile(np.abs(forward, out=forward), 0.5, method="lower", overwrite_input=True))
    # On a steady clock one lost sample is a gap. The more the clock wanders, the longer a gap must be.
    limit = 1.9 * period + 6 * jitter if isinstance(settings.max_gap, str) else settings.max_gap
    gaps = np.flatnonzero(steps > limit * (1 + 1e-6))
    if not len(gaps):
        return
    first, usual = (duration(step) if marks.in_seconds else f"{step:.4g}" for step in (steps[gaps[0]], period))
    found = (
        f"{marks.time_name} has {counted(len(gaps), 'gap')}{', the first' * (len(gaps) > 1)} of {first}, before "
        f"{_where(gaps[0] + 1, plan, marks)}; rows are usually {usual} apart."
    )
    plan.ends[gaps] = True
    longest = "the longest step to allow" + ", in seconds" * marks.in_seconds
    plan.warnings.append(f"{found} Each gap ends an episode. Set data.max_gap to {longest}, or to none.")


def _find_final_states(plan: Plan, marks: Marks) -> None:
    no_action = _moved(marks.no_action, plan)
    plan.final_states = plan.ends & (no_action | _moved(marks.no_reward, plan))
    count, episodes = int(plan.final_states.sum()), int(plan.ends.sum())
    if count and (count < episodes or (plan.final_states & ~no_action).any()):
        plan.warnings.append(
            f"In {count:,} of {counted(episodes, 'episode')} the last row has no action or no reward, and was taken "
            f"as the final state alone, first in {_where(plan.final_states.argmax(), plan, marks)}. "
            "If it is a step, fill in its cells."
        )
