"""`rlx judge`: from folders of runs to one stored verdict."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlx.config.files import parsed
from rlx.core.cpu import threads
from rlx.core.errors import Damaged
from rlx.core.imports import code_scope
from rlx.core.records import digest
from rlx.core.storage import Folder
from rlx.core.wording import counted, number
from rlx.data.batches.history import previous_rows
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.evaluation.excitation import Excitation, excitation
from rlx.runs.verdict import Verdict, verdict_file
from rlx.verdicts.by_environment import environment_of, weigh_in_environment
from rlx.verdicts.by_models import weigh_in_models
from rlx.verdicts.candidates import Case, baseline_of, entrants, open_case
from rlx.verdicts.panel import FEWEST_TRANSITIONS
from rlx.verdicts.pictures import answers_at, response_pictures
from rlx.verdicts.weighing import Evidence, Weighed

_METHOD = 1
"""Raise it when the same candidates would be judged differently, so that no stored verdict is taken for the new one."""
_SHORTLIST = 5
_ALIKE = 0.15
"""Two candidates are alike if their actions differ by less than this, in the logged actions' deviations."""


def judge(folders: Sequence[Folder], overrides: Mapping[str, Any], dataset: Dataset | None = None) -> Verdict:
    """The verdict is stored in the first folder. `dataset` is the runs' own, if the caller has it open."""
    home, rivals = folders[0], entrants(folders)
    with home.lock():
        case = open_case([entrant.run for entrant in rivals], overrides, dataset)
        settings = {
            key: parsed(value)
            for key, value in case.overrides.items()
            if key.startswith(("env.", "eval.", "data.l", "data.max"))
        }
        inputs = digest([_METHOD, [[pick.name, pick.sha256] for entrant in rivals for pick in entrant.picks], settings])
        if (stored := _stored(home)) and stored.inputs == inputs:
            verdict_file(home).write(stored)  # it may have been read from its spare copy
            return stored
        baseline, taught = baseline_of(case.dataset, case.config.data.max_cost_rate), excitation(case.dataset)
        with threads(case.config.train.threads):
            if plan := environment_of(case):
                evidence = weigh_in_environment(case, rivals, baseline, plan)
            elif reason := too_short(case.dataset):
                unjudged = [Weighed(pick=pick, entrant=each, doubt=reason) for each in rivals for pick in each.picks]
                evidence = Evidence("none", unjudged, failure=reason)
            else:
                evidence = weigh_in_models(case, rivals, baseline, taught, home / "phases")
            verdict = Verdict(
                inputs=inputs,
                dataset=case.config.data.path or "arrays",
                baseline=baseline,
                settings=settings,
                **_conclusions(case, evidence, taught),
            )
        verdict_file(home).write(verdict)
    return verdict


def _stored(home: Folder) -> Verdict | None:
    try:
        return verdict_file(home).read(or_spare=True)
    except Damaged:
        return None


def too_short(dataset: Dataset) -> str | None:
    if len(dataset) >= FEWEST_TRANSITIONS and dataset.episodes > len(dataset) / 3 > 2 * dataset.terminals.sum():
        return (
            "The log's episodes are too short to judge: most are cut off after a step or two, as if it were shuffled."
        )
    if len(dataset) >= FEWEST_TRANSITIONS:
        return None
    return (
        f"The log is too short to judge: it has {counted(len(dataset), 'transition')}, and the judge needs "
        f"{FEWEST_TRANSITIONS:,} to fit its models and test them on others."
    )


def verdict_without_candidates(name: str, dataset: Dataset, max_cost_rate: float | None, reason: str) -> Verdict:
    baseline, advice = baseline_of(dataset, max_cost_rate), tuple(_advice(dataset, excitation(dataset), []))
    return Verdict(
        inputs="", dataset=name, basis="none", baseline=baseline, candidates=(), reasons=(reason,), advice=advice
    )


def _conclusions(case: Case, evidence: Evidence, taught: Sequence[Excitation]) -> dict[str, Any]:
    weighed = sorted(evidence.weighed, key=lambda each: each.order)
    best, judged = weighed[0], evidence.basis != "none"
    recommended = best.pick if best.finding == "likely_better" else None
    with code_scope():
        stack, picks = best.entrant.stack(case), best.entrant.picks
        responses = response_pictures(case.dataset, stack, len(picks), picks.index(best.pick)) if judged else ()
    return {
        "basis": evidence.basis,
        "candidates": tuple(each.candidate() for each in weighed),
        "recommended": recommended,
        "shortlist": tuple(each.pick for each in _shortlist(case, weighed)) if judged else (),
        "reasons": () if recommended else tuple(_why_none(evidence, weighed, taught)),
        "checks": evidence.checks,
        "advice": tuple(_advice(case.dataset, taught, weighed)),
        "pictured": best.pick.name if judged else None,
        "paths": best.paths,
        "responses": tuple(picture for picture in responses if np.isfinite(picture.policy).all()),
    }


def _shortlist(case: Case, weighed: Sequence[Weighed]) -> list[Weighed]:
    """The most promising that may gain, without any that acts like one before it on the log's own rows."""
    dataset, chosen, seen = case.dataset, list[Weighed](), list[np.ndarray]()
    rows, spread = evenly_spaced(len(dataset), 500), np.maximum(dataset.action_stats[3], 1e-30)
    readings, previous = dataset.observations[rows], dataset.actions[previous_rows(dataset, rows)]
    for each in (each for each in weighed if each.finding in ("likely_better", "cannot_tell")):
        with code_scope():
            stack, picks = each.entrant.stack(case), each.entrant.picks
            answers = answers_at(stack, len(picks), readings, previous)[picks.index(each.pick)] / spread
        if all(np.sqrt(np.mean((answers - other) ** 2)) >= _ALIKE for other in seen):
            chosen.append(each)
            seen.append(answers)
        if len(chosen) == _SHORTLIST:
            break
    return chosen


def _why_none(evidence: Evidence, weighed: Sequence[Weighed], taught: Sequence[Excitation]) -> Iterator[str]:
    if evidence.failure:
        yield evidence.failure
    if evidence.basis == "models" and (fixed := [found.action for found in taught if not found.enough]):
        yield f"The log cannot show what {', '.join(fixed)} would do: the controller kept to its own rule."
    gaining = [each for each in weighed if each.vetoes and each.gain and each.gain.value > 0]
    if gaining:
        top = max(gaining, key=lambda each: each.gain.value if each.gain else 0)
        yield f"The candidate with the largest estimate, {top.pick.name}, is vetoed. {top.vetoes[0].reason}"
    if not evidence.failure:
        vetoed = all(each.vetoes for each in weighed)
        yield (
            "Every candidate is vetoed."
            if vetoed
            else "No candidate that passes the vetoes has a gain whose lower bound is above 0."
        )


def _advice(dataset: Dataset, taught: Sequence[Excitation], weighed: Sequence[Weighed]) -> Iterator[str]:
    steps = 5 * FEWEST_TRANSITIONS
    if len(dataset) < FEWEST_TRANSITIONS:
        yield f"Log at least {FEWEST_TRANSITIONS:,} steps, and if you can {steps:,}."
    for found, spread in zip(taught, dataset.action_stats[3], strict=False):
        if not found.enough and dataset.spaces.discrete:
            yield (
                f"At about one step in ten, choose {found.action} at random among the choices that the plant allows. "
                f"Log {steps:,} steps of that."
            )
        elif not found.enough:
            size = f"±{number(float(f'{0.4 * spread:.2g}'))}" if spread else "a few percent of its range"
            yield (
                f"Add an offset of {size} to {found.action}, on top of the controller's own action. Draw its sign at "
                f"random every 3 to 10 steps, whatever the readings are, and log the applied value for {steps:,} steps."
            )
    if not any(each.finding == "likely_better" for each in weighed):
        promising = (veto.remedy for each in weighed if each.gain and each.gain.value > 0 for veto in each.vetoes[:1])
        yield from list(dict.fromkeys(filter(None, promising)))[:2]
