"""What a pilot's episodes so far come to. The rule depends on each policy's own order of episodes, and on no other.

Each arm's first few episodes screen it. The best is then compared with the baseline on episodes after those, at three
looks fixed in advance, whose one-sided risks add up to 1%. That leaves room for returns that are skewed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlx.core.wording import counted, number
from rlx.evaluation.statistics import difference
from rlx.runs.pilot import BASELINE, Episode, Stage
from rlx.runs.verdict import Baseline

_RISKS = (0.001, 0.001, 0.008)
_FEWEST_PAIRS, _MOST_SCREENING = 3, 5
_FAR = 4
"""An episode is bad if it lies this many deviations below the baseline's mean, or its cost that far above."""


class Standing(NamedTuple):
    verdict: Stage
    next: tuple[str, ...]
    winner: str | None
    dropped: dict[str, str]
    """Why, by name."""
    summary: str


def smallest_budget(arms: int) -> int:
    return (arms + 1) * (arms > 1) + 2 * _FEWEST_PAIRS


def schedule(arms: int, budget: int) -> tuple[int, tuple[int, ...]]:
    """The screening episodes of each policy, and the fresh pairs at each look. One arm needs no screening."""
    screening = int(np.clip(budget // 3 // (arms + 1), 1, _MOST_SCREENING)) if arms > 1 else 0
    pairs = (budget - screening * (arms + 1)) // 2
    return screening, tuple(
        max(_FEWEST_PAIRS, math.ceil(pairs * look / len(_RISKS))) for look in range(1, len(_RISKS) + 1)
    )


def standing(arms: Sequence[str], episodes: Sequence[Episode], logged: Baseline, budget: int) -> Standing:
    screening, looks = schedule(len(arms), budget)
    own = {name: [episode for episode in episodes if episode.policy == name] for name in (*arms, BASELINE)}
    faults = {name: _first_fault(own[name], own[BASELINE], logged) for name in arms}
    dropped = {name: fault[1] for name, fault in faults.items() if fault}
    passed = [name for name in arms if not (fault := faults[name]) or fault[0] >= screening]

    def ended(summary: str, winner: str | None = None) -> Standing:
        return Standing("confirmed" if winner else "keep_baseline", (), winner, dropped, summary)

    if not passed:
        return ended(
            "Keep the logged controller: every policy was dropped."
            if arms
            else "Keep the logged controller: the shortlist is empty."
        )
    if waiting := [name for name in passed if len(own[name]) < screening]:
        summary = f"Screening: each policy runs {counted(screening, 'episode')}."
        return Standing("running", (BASELINE, *waiting), None, dropped, summary)
    leader = max(passed, key=lambda name: sum(episode.value for episode in own[name][:screening]))
    if leader in dropped:
        return ended(f"Keep the logged controller: {leader} led after screening, and was then dropped.")
    fresh, theirs = own[leader][screening:], own[BASELINE][screening:]
    for look, (pairs, risk) in enumerate(zip(looks, _RISKS, strict=True)):
        if min(len(fresh), len(theirs)) < pairs:
            summary = (
                f"Confirming {leader} on fresh episodes: {len(fresh)} of {pairs}, and {len(theirs)} of the baseline's."
            )
            return Standing("running", (BASELINE, leader), None, dropped, summary)
        gain, bounds = difference(
            *([episode.value for episode in side[:pairs]] for side in (fresh, theirs)), risk=2 * risk
        )
        assert bounds
        result = f"over {pairs} fresh episodes of each, it gains {number(gain)}, and at least {number(bounds[0])}"
        if bounds[0] > 0 and _costs_more(fresh[:pairs], theirs[:pairs], logged):
            return ended(f"Keep the logged controller: {leader} earns more, but its cost is over what is allowed.")
        if bounds[0] > 0:
            return ended(f"The pilot confirms {leader}: {result}.", leader)
        if bounds[1] < 0 or (look and gain <= 0):
            break
    return ended(f"Keep the logged controller: {leader} was not confirmed; {result}.")


def _first_fault(own: Sequence[Episode], theirs: Sequence[Episode], logged: Baseline) -> tuple[int, str] | None:
    """The place of a policy's first bad episode, and what was bad. The pilot's baseline counts before the log's."""
    values = np.array([episode.value for episode in theirs])
    center = values.mean() if len(values) else logged.value
    deviation = max(logged.deviation, values.std(ddof=1) if len(values) > 1 else 0, 0.01 * abs(center))
    known = logged.episodes >= 5 or len(values) >= 5
    floor = center - (
        _FAR * deviation * math.sqrt(1 + 1 / (len(values) or math.inf))
        if known
        else max(abs(center) / 2, _FAR * deviation)
    )
    ceiling = math.inf
    if logged.allowed_cost_rate is not None:
        usual = max([logged.allowed_cost_rate * logged.steps, *(episode.cost or 0 for episode in theirs)])
        ceiling = usual + _FAR * max(logged.cost_deviation or 0, logged.usual_cost / 2)
    for place, episode in enumerate(own):
        if not episode.value >= floor:
            return (
                place,
                f"an episode returned {number(episode.value)}, far below the baseline's {number(float(center))}",
            )
        if (episode.cost or 0) > ceiling:
            return place, f"an episode cost {number(episode.cost)}, and at most {number(float(ceiling))} is usual"
    return None


def _costs_more(own: Sequence[Episode], theirs: Sequence[Episode], logged: Baseline) -> bool:
    """Whether the mean cost is over what is allowed by more than its standard error. By default the baseline's is."""
    if logged.allowed_cost_rate is None:
        return False
    costs, usual = (np.array([episode.cost or 0 for episode in side]) for side in (own, theirs))
    allowed = logged.allowed_cost_rate * logged.steps
    if logged.allowed_cost_rate == logged.cost_rate:
        allowed = max(allowed, usual.mean())
    return bool(costs.mean() - costs.std(ddof=1) / math.sqrt(len(costs)) > allowed)
