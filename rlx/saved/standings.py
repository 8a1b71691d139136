"""For each dataset: which run is best, and which others cannot be told apart from it."""

import logging
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from rlx.core.errors import RlxError
from rlx.evaluation.statistics import RISK, Estimate, difference
from rlx.runs.results import ESTIMATES, RETURN, Run, Sweep, ranked
from rlx.runs.summaries import little_data
from rlx.runs.sweep_folder import SweepFolder
from rlx.saved.fresh import Fresh

NORMALIZED = "eval/normalized_score"
_CONTENDERS = 5
log = logging.getLogger("rlx")


@dataclass(frozen=True, kw_only=True)
class Contender:
    run: Run
    fresh: Fresh | None
    fresh_score: float | None
    """Normalised if the sweep's metric is, and otherwise the mean return."""
    behind: Estimate | None
    """How much worse it is than the best, which itself has None."""


@dataclass(frozen=True, kw_only=True)
class Standing:
    dataset: str
    label: str
    runs: list[Run]
    """In the search's order."""
    contenders: list[Contender]
    """The top finished runs, best first."""
    on_fresh: bool
    """Whether the fresh episodes set that order."""
    not_fresh: dict[str, str]
    """Why a top run has no fresh episodes, by its id."""
    estimated: bool
    """Whether the metric is an off-policy estimate."""
    little_data: bool

    @property
    def can_be_firm(self) -> bool:
        return not (self.estimated or self.little_data)

    @property
    def firm(self) -> bool:
        """Whether the best run has rivals, and beats them all by more than noise, on evidence that can show it."""
        return self.can_be_firm and len(self.contenders) > 1 and not self.tied

    @property
    def best(self) -> Contender | None:
        return self.contenders[0] if self.contenders else None

    @property
    def tied(self) -> list[str]:
        return [rival.run.id for rival in self.contenders if rival.behind and not rival.behind.above_zero]

    def to_json(self) -> dict[str, Any]:
        top = self.best
        best = None if self.estimated and len(self.runs) > 1 else top  # the top estimate is no recommendation
        return {
            "dataset": self.dataset,
            "data_return_mean": self.runs[0].data_return_mean,
            "best": best and best.run.id,
            "run_dir": best and best.run.run_dir,
            "search_best": top and self.runs[0].id,
            "search_score": top and top.run.score,
            "fresh_score": top and top.fresh_score,
            "judged_on": top and ("fresh" if self.on_fresh else "search"),
            "firm": self.firm,
            "tied_with": self.tied,
            "top": [
                {
                    "id": contender.run.id,
                    "search_score": contender.run.score,
                    "fresh_score": contender.fresh_score,
                    "behind": contender.behind and contender.behind.value,
                    "behind_interval": contender.behind and contender.behind.interval,
                }
                for contender in self.contenders
            ],
            "not_fresh": self.not_fresh,
        }


def seed_scores(run: Run, metric: str) -> list[float]:
    """Each seed's value of the metric, or nothing if a seed lacks it."""
    scores = [score for member in run.members if (score := member.metrics.get(metric)) is not None]
    return scores if len(scores) == len(run.members) else []


def rank(
    home: SweepFolder, sweep: Sweep, score_again: Callable[[Run], Fresh | str], *, store: bool = True
) -> list[Standing]:
    """Each dataset's standing. With `store`, a sweep's folder then stands for the best runs among them."""
    datasets = list(dict.fromkeys(run.dataset for run in sweep.runs))
    standings = [_standing(sweep, dataset, label, score_again) for dataset, label in dataset_labels(datasets).items()]
    for reason in (*sweep.unreadable.values(), *filter(None, [sweep.doubt])):
        log.warning(reason)
    if store and home.exists() and not (sweep.by_estimate or sweep.damaged):
        _store_choice(home, sweep, [standing.best.run for standing in standings if standing.best])
    return standings


def _store_choice(home: SweepFolder, sweep: Sweep, best: list[Run]) -> None:
    """Make the sweep's folder stand for the runs that its report names."""
    changed = [run for run in best if run is not sweep.best_by_dataset.get(run.dataset)]
    try:
        home.choose(sweep, best)
    except RlxError:
        for run in changed:
            log.warning(f"{home.folder} cannot be written, so to use this report's best run, name it: {run.run_dir}")
    else:
        for run in changed:
            log.info(f"{home.folder} now stands for {run.id}.")


def dataset_labels(datasets: list[str]) -> dict[str, str]:
    """A file goes by its own name, unless another has it too."""
    names = {name: PurePath(name).name if PurePath(name).is_absolute() else name for name in datasets}
    counts = Counter(names.values())
    return {dataset: name if counts[name] == 1 else dataset for dataset, name in names.items()}


def _standing(sweep: Sweep, dataset: str, label: str, score_again: Callable[[Run], Fresh | str]) -> Standing:
    stored = [run for run in sweep.runs if run.dataset == dataset]  # the folder's stored choice comes first
    runs = ranked(stored, sweep.mode)
    top = [run for run in stored if run.status == "finished" and (run.score is not None or len(runs) == 1)][
        :_CONTENDERS
    ]
    outcomes = {run.id: score_again(run) for run in top}
    fresh = {run_id: outcome for run_id, outcome in outcomes.items() if isinstance(outcome, Fresh)}
    # Returns say nothing of another metric, and scores of different kinds do not compare.
    on_fresh = bool(fresh) and len(fresh) == len(top) and sweep.metric in (RETURN, NORMALIZED)
    sign = 1 if sweep.mode == "max" else -1

    def merits(run: Run) -> Any:
        return sign * fresh[run.id].returns if on_fresh else [sign * s for s in seed_scores(run, sweep.metric)]

    if on_fresh:
        top.sort(key=lambda run: -merits(run).mean())

    def contender(run: Run) -> Contender:
        again = fresh.get(run.id)
        score = None if again is None else again.normalized_score if sweep.metric == NORMALIZED else again.return_mean
        if run is top[0]:
            return Contender(run=run, fresh=again, fresh_score=score, behind=None)
        # The best is picked after looking, so the risk is shared among all the pairs.
        behind = difference(merits(top[0]), merits(run), risk=RISK / math.comb(len(top), 2))
        return Contender(run=run, fresh=again, fresh_score=score, behind=behind)

    return Standing(
        dataset=dataset,
        label=label,
        runs=runs,
        contenders=[contender(run) for run in top],
        on_fresh=on_fresh,
        not_fresh={run_id: outcome for run_id, outcome in outcomes.items() if isinstance(outcome, str)},
        estimated=sweep.metric in ESTIMATES,
        little_data=any(map(little_data, top)),
    )
