"""Weighing candidates by real returns, where there is an environment."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from rlx.config.environment import env_plan
from rlx.core.imports import code_scope
from rlx.data.dataset import Dataset
from rlx.envs.fitting import check_bounds, probe
from rlx.envs.making import EnvPlan
from rlx.evaluation.scoring import Episodes
from rlx.evaluation.statistics import RISK, difference
from rlx.runs.stored_code import load_environment
from rlx.runs.verdict import Baseline, Pick
from rlx.saved.scoring import roll_out
from rlx.training.data import TrainingData
from rlx.verdicts.candidates import Case, Entrant
from rlx.verdicts.vetoes import Veto, cost_reason, too_costly
from rlx.verdicts.weighing import Evidence, Gain, Weighed

log = logging.getLogger("rlx")
_FEWEST_EPISODES = 30


def environment_of(case: Case) -> EnvPlan | None:
    """The one that is named, or else the runs' own, if it worked in training. Its episodes are as long as the log's."""
    named = any(key.startswith("env.external.") for key in case.overrides)
    if (case.problem.rollouts_off and not named) or not case.config.eval.n_eval_episodes:
        return None
    plan, longest = env_plan(case.config, case.problem.env), int(np.diff(case.dataset.episode_starts).max())
    if plan and case.dataset.terminals.any() and not case.config.eval.max_episode_steps:
        return dataclasses.replace(plan, max_episode_steps=longest + 1)  # the log's last row may have had no successor
    return plan


def real_episodes(case: Case, entrant: Entrant, plan: EnvPlan, count: int, seed: int) -> list[Episodes]:
    """Each seed's. Where episodes cannot end, their sums are scaled to the length of the log's."""
    with code_scope():
        stack = entrant.stack(case)
        load_environment(entrant.run, plan)
        check_bounds(plan.id, stack.units, probe(plan.make, plan.id, stack.units.spaces))
        config = case.config.replace({"eval.n_eval_episodes": count, "eval.seed": seed})
        scored = roll_out(
            stack, len(entrant.picks), plan, TrainingData(config, case.problem, stack.device, case.dataset)
        )
    return [_as_long_as_logged(episodes, case.dataset) for episodes in scored]


def _as_long_as_logged(episodes: Episodes, dataset: Dataset) -> Episodes:
    logged = len(dataset) / dataset.episodes
    if dataset.terminals.any() or np.ptp(episodes.lengths) or abs(episodes.lengths[0] - logged) <= 1:
        return episodes
    scale = logged / max(episodes.lengths[0], 1)
    costs = None if episodes.costs is None else episodes.costs * scale
    return Episodes(episodes.returns * scale, episodes.lengths * scale, costs)


def weigh_in_environment(case: Case, rivals: Sequence[Entrant], baseline: Baseline, plan: EnvPlan) -> Evidence:
    assert case.dataset.episode_returns is not None
    logged, count = case.dataset.episode_returns, max(_FEWEST_EPISODES, case.config.eval.n_eval_episodes)
    risk = 2 * RISK / sum(len(entrant.picks) for entrant in rivals)  # one side, shared among the candidates

    def weighed(entrant: Entrant, pick: Pick, episodes: Episodes) -> Weighed:
        if not np.isfinite(episodes.returns).all():
            return Weighed.broken(entrant, pick)
        gain, bounds = difference(episodes.returns, logged, risk=risk)
        rate, vetoes = episodes.cost_rate, []
        doubt = None if bounds else "The log is one episode, so nothing says how much its return varies."
        if rate is not None and too_costly(rate, 0, baseline):
            vetoes.append(Veto(cost_reason(rate, baseline, f"in {plan.id}")))
        elif rate is None and baseline.cost_rate is not None:
            doubt = f"The log has costs, and {plan.id} gives none in its info, so its cost rate is not known."
        found = Gain(gain, *bounds) if bounds else None
        return Weighed(pick=pick, entrant=entrant, gain=found, cost_rate=rate, vetoes=tuple(vetoes), doubt=doubt)

    found = []
    for entrant in rivals:
        log.info(f"Running {entrant.run.id} in {plan.id}.")
        scored = real_episodes(case, entrant, plan, count, case.config.eval.seed + 1)
        found += [weighed(entrant, pick, episodes) for pick, episodes in zip(entrant.picks, scored, strict=True)]
    checks = (
        f"Each candidate ran {count:,} episodes in {plan.id}, which are compared with the log's {len(logged):,}.",
    )
    doubts = {each.doubt for each in found}
    return Evidence("environment", found, checks, doubts.pop() if len(doubts) == 1 else None)
