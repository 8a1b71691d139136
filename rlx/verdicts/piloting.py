"""`rlx pilot`: keeping a pilot's episodes in a folder, from a table or from an environment."""

import dataclasses
import logging
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import ConfigError, DataError, UserError, suggest
from rlx.core.storage import Folder
from rlx.core.streams import stream
from rlx.core.wording import counted
from rlx.data.readers.table.labelled import read_labelled
from rlx.runs.pilot import BASELINE, Episode, Pilot, pilot_file
from rlx.runs.verdict import Verdict, read_verdict
from rlx.verdicts.by_environment import environment_of, real_episodes
from rlx.verdicts.candidates import Entrant, episode_sums, open_case
from rlx.verdicts.pilot_rule import Standing, smallest_budget, standing

log = logging.getLogger("rlx")
_BUDGET = 60
_LOST = -1e30
"""The return of an episode in which a policy's action was not finite."""


def standing_of(pilot: Pilot) -> Standing:
    return standing([arm.name for arm in pilot.arms], pilot.episodes, pilot.baseline, pilot.budget)


def pilot(home: Folder, results: str | None, budget: int | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    if (verdict := read_verdict(home)) is None:
        raise UserError(f"{home} has no verdict, so it has no shortlist to try. Run `rlx judge {home}` first.")
    if results and overrides:
        raise ConfigError(
            "A pilot takes its episodes from --results or from an environment, so give no keys with a table."
        )
    with home.lock():
        record = _planned(pilot_file(home).read(or_spare=True), verdict, budget)
        if results:
            record = dataclasses.replace(record, episodes=merged(record.episodes, _read(results, record)))
        elif record.arms and (overrides or (verdict.basis == "environment" and not record.episodes)):
            record = _run(home, record, {**verdict.settings, **overrides})
        now, arms = standing_of(record), {arm.name: arm for arm in record.arms}
        dropped = tuple(arms[name] for name in now.dropped)
        pilot_file(home).write(
            dataclasses.replace(record, verdict=now.verdict, winner=arms.get(now.winner or ""), dropped=dropped)
        )
    counts = Counter(episode.policy for episode in record.episodes)
    return {
        **now._asdict(),
        "policies": [{**arm.to_json(home), "episodes": counts[arm.name]} for arm in record.arms],
        "episodes": len(record.episodes),
        "budget": record.budget,
        "columns": _columns(record),
    }


def _planned(stored: Pilot | None, verdict: Verdict, budget: int | None) -> Pilot:
    """A pilot that has begun keeps its plan, since its risks hold only for looks that were fixed in advance."""
    if stored and stored.episodes:
        if budget not in (None, stored.budget):
            raise UserError(
                f"This pilot began with --episodes={stored.budget}, which cannot change once it has results."
            )
        if stored.arms != verdict.shortlist:
            log.warning(
                "The shortlist has changed since this pilot began, and the pilot keeps its own. To begin another, "
                "move pilot.json and .pilot.json.spare away."
            )
        return stored
    budget, arms = budget or (stored.budget if stored else _BUDGET), verdict.shortlist
    if budget < (fewest := smallest_budget(len(arms))):
        raise UserError(f"A pilot of {counted(len(arms), 'candidate')} needs --episodes of at least {fewest}.")
    return Pilot(arms=arms, baseline=verdict.baseline, budget=budget)


def _columns(record: Pilot) -> list[str]:
    return ["policy", "return", *["cost"] * (record.baseline.cost_rate is not None)]


def _read(results: str, record: Pilot) -> list[Episode]:
    label, *columns = _columns(record)
    names = {name.casefold(): name for name in (BASELINE, *(arm.name for arm in record.arms))}
    try:
        with tempfile.TemporaryDirectory() as scratch:
            labels, numbers = read_labelled(results, label, columns, Path(scratch))
        if unknown := [name for name in labels if name.casefold() not in names]:
            raise DataError(f"{unknown[0]} is not in this pilot. {suggest(unknown[0], names.values())}")
    except DataError as error:
        raise DataError(f"{results}: {error}") from error
    return [Episode(names[name.casefold()], *row) for name, row in zip(labels, numbers.tolist(), strict=True)]


def merged(known: Sequence[Episode], given: Sequence[Episode]) -> tuple[Episode, ...]:
    """A table may hold all the episodes so far, perhaps with corrections, or only new ones. None counts twice."""
    shared = (Counter(known) & Counter(given)).total()
    if shared == len(given):
        return tuple(known)
    if 2 * shared >= len(known):
        return tuple(given)
    left, new = Counter(known), []
    for episode in given:
        left[episode] -= 1
        if left[episode] < 0:
            new.append(episode)
    return (*known, *new)


def _run(home: Folder, record: Pilot, overrides: Mapping[str, Any]) -> Pilot:
    """The logged controller cannot be run, so its episodes are the log's own, drawn at random."""
    rivals = {arm.name: Entrant(arm.verified(home), (arm,)) for arm in record.arms}
    case = open_case([entrant.run for entrant in rivals.values()], overrides)
    if (plan := environment_of(case)) is None:
        raise ConfigError("To run the pilot in an environment, set --env.external.env_name.")
    dataset, seed = case.dataset, case.config.eval.seed
    returns = np.asarray(dataset.episode_returns)
    order = stream(seed, "pilot/baseline").permutation(dataset.episodes)
    costs = None if dataset.costs is None else episode_sums(dataset, dataset.costs)

    def episode(name: str, number: int) -> Episode:
        if name == BASELINE and number >= len(order):
            raise UserError(
                f"The log has only {counted(len(order), 'episode')} to stand for the baseline. "
                "Lower --episodes, or give --results."
            )
        if name == BASELINE:
            return Episode(name, float(returns[order[number]]), None if costs is None else float(costs[order[number]]))
        (found,) = real_episodes(case, rivals[name], plan, 1, seed + 2 + number)
        if not np.isfinite(found.returns[0]):
            return Episode(name, _LOST)
        if found.costs is None and costs is not None:
            raise UserError(f"The log has costs, and {plan.id} gives none in its info. Give --results.")
        return Episode(name, float(found.returns[0]), None if found.costs is None else float(found.costs[0]))

    while waiting := standing_of(record).next:
        counts = Counter(each.policy for each in record.episodes)
        record = dataclasses.replace(
            record, episodes=(*record.episodes, *(episode(name, counts[name]) for name in waiting))
        )
    return record
