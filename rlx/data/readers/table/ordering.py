"""Putting a table's rows in time order, and finding where its episodes end."""

from collections.abc import Callable

import numpy as np

from rlx.core.errors import DataError
from rlx.core.wording import counted, duration
from rlx.data.readers.interleaving import seams
from rlx.data.readers.table.marks import Marks, Plan, in_order, time_steps, where
from rlx.data.readers.table.repeats import check_repeats, through_clock_changes, unclear_order, without_copies
from rlx.data.settings import ReadingSettings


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
    plan.ends[:-1] = np.diff(in_order(groups, plan)) != 0
    if plan.order is not None and times is None:
        plan.ends |= seams(plan.order, plan.ends, marks.terminals | marks.truncations, plan.warnings)
    del groups

    if times is not None:
        times = _newest_last(plan, in_order(times, plan))
        times = through_clock_changes(plan, marks, times) if marks.local_clock else times
        times = _put_in_order(plan, marks, without_copies(plan, marks, times))
    elif not isinstance(settings.max_gap, str):
        raise DataError("data.max_gap is set, but the table has no time column. Name it in data.time.")
    plan.terminals = np.array(in_order(marks.terminals, plan))
    if marks.flags_end:
        _end_at_flags(plan, marks)
    if times is not None:
        plan.times = check_repeats(plan, marks, times, drop=settings.missing == "split")
        _cut_at_gaps(plan, marks, plan.times, settings)
    _find_final_states(plan, marks)
    return plan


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


def _put_in_order(plan: Plan, marks: Marks, times: np.ndarray) -> np.ndarray:
    """Sort each group in which time runs backward, or cut it where its clock starts again."""
    backward = (times[1:] < times[:-1]) & ~plan.ends[:-1]
    if not backward.any():
        return times
    assert marks.times is not None
    stops = np.flatnonzero(plan.ends) + 1
    starts = np.concatenate([[0], stops[:-1]])
    flagged = in_order((marks.terminals | marks.truncations) & marks.flags_end, plan)
    flagged[1:] |= flagged[:-1] & in_order(marks.no_action, plan)[1:]
    timed = in_order(np.isfinite(marks.times), plan)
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
            place = where(start + back[0] + 1, plan, marks)
            raise unclear_order(marks, f"{marks.time_name} runs backward in {place}, and its values repeat")
        if verdict == "restarts":
            plan.ends[start + back] = True
            restarts.append(start + back + 1)
            continue
        first_sorted = first_sorted or where(start + back[0] + 1, plan, marks)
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
            f"{where(restarts[0][0], plan, marks)}, and a new episode starts there. "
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
    flagged = plan.terminals | in_order(marks.truncations, plan)
    no_action = in_order(marks.no_action, plan)
    early = np.flatnonzero(flagged[:-1] & ~no_action[:-1] & no_action[1:] & ~plan.ends[:-1])
    for values in (flagged, plan.terminals):
        values[early + 1] |= values[early]
        values[early] = False
    plan.ends |= flagged


def _cut_at_gaps(plan: Plan, marks: Marks, times: np.ndarray, settings: ReadingSettings) -> None:
    steps = time_steps(plan, marks, times)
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
        f"{where(gaps[0] + 1, plan, marks)}; rows are usually {usual} apart."
    )
    plan.ends[gaps] = True
    longest = "the longest step to allow" + ", in seconds" * marks.in_seconds
    plan.warnings.append(f"{found} Each gap ends an episode. Set data.max_gap to {longest}, or to none.")


def _find_final_states(plan: Plan, marks: Marks) -> None:
    no_action = in_order(marks.no_action, plan)
    plan.final_states = plan.ends & (no_action | in_order(marks.no_reward, plan))
    count, episodes = int(plan.final_states.sum()), int(plan.ends.sum())
    if count and (count < episodes or (plan.final_states & ~no_action).any()):
        plan.warnings.append(
            f"In {count:,} of {counted(episodes, 'episode')} the last row has no action or no reward, and was taken "
            f"as the final state alone, first in {where(plan.final_states.argmax(), plan, marks)}. "
            "If it is a step, fill in its cells."
        )
