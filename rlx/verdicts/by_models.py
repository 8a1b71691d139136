"""Weighing candidates with no simulator, by replays of the log in the judge's models."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from rlx.core.imports import code_scope
from rlx.core.storage import Folder
from rlx.evaluation.excitation import Excitation
from rlx.evaluation.policies import StackPolicy
from rlx.evaluation.statistics import RISK
from rlx.runs.verdict import Baseline, Pick
from rlx.verdicts.candidates import Case, Entrant
from rlx.verdicts.panel import convene
from rlx.verdicts.pictures import path_pictures
from rlx.verdicts.replay import Paths, Replayer
from rlx.verdicts.vetoes import Vetoes
from rlx.verdicts.weighing import Evidence, Gain, Weighed

log = logging.getLogger("rlx")
_SHARED_BIAS = 0.25
"""The share of an estimated gain that is allowed for an error which all the models make alike."""


def gain_with_bounds(differences: np.ndarray, bias: float) -> Gain:
    """`differences` is [model, window]. Each model stands for another log, so their spread is not divided by √n."""
    (models, windows), gain = differences.shape, float(differences.mean())
    between = stdtrit(models - 1, 1 - RISK) * differences.mean(axis=1).std(ddof=1)
    within = (
        stdtrit(windows - 1, 1 - RISK) * differences.mean(axis=0).std(ddof=1) / np.sqrt(windows)
        if windows > 1
        else np.inf
    )
    margin = float(np.hypot(between, within) + bias + _SHARED_BIAS * abs(gain))
    return Gain(gain, gain - margin, gain + margin)


def weigh_in_models(
    case: Case, rivals: Sequence[Entrant], baseline: Baseline, excitation: Sequence[Excitation], home: Folder
) -> Evidence:
    panel = convene(case, home)
    replayer, dataset = Replayer(panel), case.dataset
    logged, rows, steps = replayer.logged, replayer.rows, replayer.logged_steps
    vetoes = Vetoes(dataset, logged, excitation, baseline)
    voters = np.ones_like(panel.voters) if panel.failure else panel.voters
    # From a window's sum to an episode's. Where episodes end, a window is one already.
    scale = 1.0 if dataset.terminals.any() else baseline.steps / steps.sum(axis=0).mean()
    assert dataset.rewards is not None
    bias = scale * abs(logged.returns[voters].mean() - (dataset.rewards[rows] * steps).sum(axis=0).mean())

    untaught = np.array([not found.enough for found in excitation])

    def beside_the_controller(stack: StackPolicy, paths: list[Paths]) -> list[Paths]:
        """Each member's paths if the logged controller keeps the actions whose effects the log cannot show."""
        if not untaught.any():
            return paths
        return [logged] * len(paths) if untaught.all() else replayer.replay(stack, len(paths), untaught)

    def doubt_about(stack: StackPolicy) -> str | None:
        if panel.failure or not stack.algorithm.has_memory() or len(rows) >= np.diff(dataset.episode_starts).max():
            return panel.failure
        return (
            f"{stack.algorithm.name} remembers its whole episode, and the replays show only {len(rows):,} steps of "
            "one, which is fewer than the log's have."
        )

    def weighed(
        entrant: Entrant, doubt: str | None, pick: Pick, paths: Paths, taught: Paths, shadow: np.ndarray
    ) -> Weighed:
        if not (np.isfinite(paths.actions).all() and np.isfinite(paths.returns).all()):
            return Weighed.broken(entrant, pick)
        cost_rate = None
        if baseline.cost_rate is not None:
            own, theirs = (float(each.mean(each.costs)[voters].mean()) for each in (paths, logged))
            # The windows may hold more or fewer of the log's costs than their share.
            cost_rate = own + max(baseline.cost_rate - theirs, 0) * min(own / theirs if theirs > 0 else own > 0, 1)
        # What comes of moving an action that the log never varied may as well be a loss of that size.
        unfounded = 2 * scale * abs((paths.returns - taught.returns)[voters].mean())
        differences = scale * (paths.returns - logged.returns)[voters]
        gain = None if panel.failure else gain_with_bounds(differences, bias + unfounded)
        return Weighed(
            pick=pick,
            entrant=entrant,
            gain=gain,
            cost_rate=cost_rate,
            vetoes=tuple(vetoes.against(paths, shadow, voters, cost_rate)),
            doubt=doubt,
            paths=path_pictures(dataset, paths, logged, panel.outside, int(voters.argmax())),
        )

    found = []
    for entrant in rivals:
        log.info(f"Replaying {rows.shape[1]} stretches of the log with {entrant.run.id}.")
        with code_scope():
            stack, members = entrant.stack(case), len(entrant.picks)
            paths = replayer.replay(stack, members)
            taught, shadows = beside_the_controller(stack, paths), replayer.shadow(stack, members)
            each = zip(entrant.picks, paths, taught, shadows, strict=True)
        found += [weighed(entrant, doubt_about(stack), *parts) for parts in each]
    return Evidence("models", found, panel.checks, panel.failure)
