"""Why a candidate must not run, whatever it is estimated to gain. Each reason names a column, in the data's units."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rlx.core.wording import number
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.evaluation.excitation import Excitation
from rlx.runs.verdict import Baseline
from rlx.verdicts.replay import Paths, logged_law

_SAMPLE, _TAIL = 100_000, 0.001
_MARGIN = 0.25
"""How many deviations past the log's quantile a value may lie before it counts as outside."""
_EXCURSION = 0.02
"""The share of steps outside that a candidate may add to the log's."""
_MOST_NAMED = 3


class Veto(NamedTuple):
    reason: str
    remedy: str | None = None
    """The test on the plant that would let a later log settle it."""


def too_costly(rate: float, doubt: float, baseline: Baseline) -> bool:
    """Whether the rate, plus its `doubt`, passes what is allowed by over 2% of that, and by over one step in 1,000."""
    allowed = baseline.allowed_cost_rate
    return allowed is not None and rate + doubt > allowed + max(0.02 * allowed, 0.001 * baseline.usual_cost)


def cost_reason(rate: float, baseline: Baseline, where: str, broken: Sequence[float] = ()) -> str:
    """`broken` is the share of steps past each limit, if that is known."""
    assert baseline.allowed_cost_rate is not None
    shares = zip(baseline.limits, broken, strict=False)
    named = [f"the limit of {limit} is broken at {share:.1%} of steps" for limit, share in shares if share >= 0.0005]
    limits = ", ".join(named) or ", ".join(map(str, baseline.limits))
    reason = f"Its cost rate {where} is {rate:.3g}, and {baseline.allowed_cost_rate:.3g} is allowed"
    return f"{reason}: {limits}." if limits else f"{reason}."


class Vetoes:
    def __init__(self, dataset: Dataset, logged: Paths, excitation: Sequence[Excitation], baseline: Baseline) -> None:
        self._dataset, self._logged, self._excitation, self._baseline = dataset, logged, excitation, baseline
        rows = evenly_spaced(len(dataset), _SAMPLE)
        self._readings, self._actions = (
            part[rows].astype(np.float64) for part in (dataset.next_observations, dataset.actions)
        )
        self._center, self._law = logged_law(dataset)

    def against(self, paths: Paths, shadow: np.ndarray, voters: np.ndarray, cost_rate: float | None) -> list[Veto]:
        spaces, found = (
            self._dataset.spaces,
            [*self._unidentified(paths, shadow, voters), *self._limits(paths, voters, cost_rate)],
        )
        found += self._outside(spaces.observation_names, self._readings, paths, "readings", voters)
        if not spaces.discrete:
            found += self._outside(spaces.action_names, self._actions, paths, "actions", voters)
        return found

    def _limits(self, paths: Paths, voters: np.ndarray, cost_rate: float | None) -> Iterator[Veto]:
        if cost_rate is not None and too_costly(
            cost_rate, float(paths.mean(paths.costs)[voters].std()), self._baseline
        ):
            broken = [float(paths.mean(limit.broken(paths.readings))[voters].mean()) for limit in self._baseline.limits]
            yield Veto(cost_reason(cost_rate, self._baseline, "in the judge's models", broken))

    def _outside(
        self, names: Sequence[str], sample: np.ndarray, paths: Paths, field: str, voters: np.ndarray
    ) -> list[Veto]:
        edges, spread, found = np.quantile(sample, [_TAIL, 1 - _TAIL], axis=0), sample.std(axis=0), []
        for sign, side, edge in ((-1, "below", edges[0]), (1, "above", edges[1])):
            own, logged = (
                each.mean(sign * (getattr(each, field) - edge) > _MARGIN * spread)[voters].mean(axis=0)
                for each in (paths, self._logged)
            )
            for column in np.flatnonzero((own - logged > _EXCURSION) & (spread > 0)).tolist():
                name, value = names[column], number(float(edge[column]))
                reason = f"It takes {name} well {side} {value}, the edge of the log, at {own[column]:.0%} of steps."
                remedy = f"If the plant may run there, log it with {name} {side} {value}, moving there in small steps."
                found.append((own[column], Veto(reason, remedy)))
        return [veto for _, veto in sorted(found, key=lambda pair: -pair[0])[:_MOST_NAMED]]

    def _unidentified(self, paths: Paths, shadow: np.ndarray, voters: np.ndarray) -> Iterator[Veto]:
        """A candidate may keep the logged controller's law for an action that was never varied, and nothing else.

        It must do so both in its own replays and on the logged readings, where its answers are `shadow`.
        """
        if all(found.enough for found in self._excitation):
            return
        own, logged = (self._beyond_law(each) for each in (paths, self._logged))
        gaps = np.sqrt(paths.mean(np.concatenate([0 * paths.actions[:1], own - logged]) ** 2)[voters].mean(axis=0))
        gaps = np.maximum(gaps, np.sqrt(self._logged.mean((shadow[:, None] - self._logged.actions) ** 2)[0]))
        for found, gap, spread in zip(self._excitation, gaps, self._actions.std(axis=0), strict=True):
            if not found.enough and spread > 0 and gap > 0.1 * spread + 2 * found.deviation:
                yield Veto(
                    f"It sets {found.action} about {number(float(gap))} away from the logged controller, and the log "
                    f"cannot show what that does: only {found.unexplained:.1%} of its variance is not explained by "
                    "the readings and the step before."
                )

    def _beyond_law(self, paths: Paths) -> np.ndarray:
        """From the second step on, the actions less what the logged controller would do on those readings."""
        if self._dataset.spaces.discrete:
            return paths.actions[1:]
        lawful = (paths.readings[:-1] - self._center) @ self._law[:-1] + self._law[-1]
        return paths.actions[1:] - lawful.clip(*self._dataset.action_stats[:2])
