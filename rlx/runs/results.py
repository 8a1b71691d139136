"""The results of runs and sweeps, as their users see them."""

import dataclasses
import statistics
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from rlx.core.wording import number, with_error
from rlx.runs.checkpoints import RETURN as RETURN
from rlx.runs.checkpoints import Status

ESTIMATES = ("eval/fqe", "eval/mb_ope")
STAGE = "continual/experiences"
"""How many experiences are done. It is logged before the first, and at the end of each."""


@dataclass(frozen=True, kw_only=True)
class Member:
    seed: int
    status: Status
    steps: int
    return_mean: float | None
    normalized_score: float | None
    metrics: dict[str, float | None]
    """The latest value of each. Empty if the member diverged."""
    reason: str | None = None
    """Why it did not finish."""
    best_step: int | None = None
    best_return_mean: float | None = None
    """Of the checkpoint `best`. As the highest of several noisy scores, it is biased upward."""


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str
    run_dir: str
    algorithm: str
    dataset: str
    """The dataset's name, as in `data.path`; with no dataset, the environment's."""
    data_return_mean: float | None
    params: dict[str, Any]
    """What a sweep chose for this run."""
    status: Status
    steps: int
    total_steps: int
    unit: str = "updates"
    """What the steps count: `updates` or, for an online run, `steps` in the environment."""
    updates_per_second: float | None
    """In that unit, summed over members, in the training loop only."""
    score: float | None
    """The metric's mean over the seeds at the last step. None if any seed has no value."""
    score_error: float | None
    """The standard error of that mean."""
    members: list[Member]
    changes: list[dict[str, Any]] = field(default_factory=list)
    """Each time that PBT gave it another run's weights: `step`, `donor` and the new `params`."""
    mlflow: dict[str, str | None] = field(default_factory=dict)

    @property
    def ended(self) -> bool:
        """Whether the run is over, and not merely waiting or interrupted."""
        stopped_for_good = self.status == "stopped" and any(m.status == "stopped" and m.reason for m in self.members)
        return stopped_for_good or self.status in ("finished", "diverged", "failed")

    @property
    def scored(self) -> bool:
        return self.status == "finished" and self.score is not None

    @property
    def score_text(self) -> str:
        return with_error(self.score, self.score_error)

    @property
    def latest_params(self) -> dict[str, Any]:
        return {**self.params, **(self.changes[-1]["params"] if self.changes else {})}

    @property
    def params_text(self) -> str:
        return params_text(self.latest_params)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclass(frozen=True, kw_only=True)
class Sweep:
    name: str
    sweep_dir: str
    metric: str
    mode: str
    runs: list[Run]
    """By dataset, and best first within each."""
    mlflow: dict[str, str | None] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    """By id, why a run is left out of `runs`."""
    damaged: bool = False
    """Whether any run has a damaged record or manifest."""
    doubt: str | None = None
    """Why no run can be called the best, if a missing or damaged one may be."""

    @property
    def by_estimate(self) -> bool:
        """Whether the metric can choose no run, so that only the judge can."""
        return self.metric.startswith((*ESTIMATES, "verdict"))

    @property
    def top_by_dataset(self) -> dict[str, Run]:
        top: dict[str, Run] = {}
        for run in self.runs:
            if run.scored:
                top.setdefault(run.dataset, run)
        return top

    @property
    def best_by_dataset(self) -> dict[str, Run]:
        """Empty if the runs are ranked by an off-policy estimate, whose top pick is no recommendation."""
        return {} if self.by_estimate or self.doubt else self.top_by_dataset

    @property
    def best(self) -> Run | None:
        """None if no run finished with a score, or if there are several datasets, whose scores do not compare."""
        return next(iter(self.best_by_dataset.values()), None) if len({r.dataset for r in self.runs}) == 1 else None

    def to_json(self) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self),
            "best": self.best and self.best.to_json(),
            "best_by_dataset": {dataset: run.id for dataset, run in self.best_by_dataset.items()},
        }


def params_text(params: dict[str, Any]) -> str:
    shown = {key: value for key, value in params.items() if key != "model.model_name"}
    return " ".join(f"{key.rpartition('.')[2]}={number(value)}" for key, value in shown.items())


def run_status(members: list[Member]) -> Status:
    statuses = {member.status for member in members}
    if "pending" in statuses and any(member.steps for member in members):
        statuses.add("running")
    order: tuple[Status, ...] = ("failed", "running", "pending", "stopped", "diverged", "finished")
    if "diverged" in statuses and all(member.reason for member in members if member.status != "finished"):
        order = ("failed", "diverged")  # even if a scheduler then stopped the other seeds
    return next(status for status in order if status in statuses)


def mean_and_error(values: list[float | None]) -> tuple[float | None, float | None]:
    known = [value for value in values if value is not None]
    if not known or len(known) < len(values):
        return None, None
    return statistics.fmean(known), statistics.stdev(known) / len(known) ** 0.5 if len(known) > 1 else None


def ranked(runs: list[Run], mode: str, chosen: Collection[str] = ()) -> list[Run]:
    """The `chosen` runs, other finished ones by score, unfinished ones, and last those that failed or diverged."""
    datasets = list(dict.fromkeys(run.dataset for run in runs))
    lateness = {"finished": 0, "failed": 2, "diverged": 3}

    def place(run: Run) -> tuple[int, int, bool, bool, float]:
        score = (run.score or 0) * (-1 if mode == "max" else 1)
        return datasets.index(run.dataset), lateness.get(run.status, 1), run.id not in chosen, run.score is None, score

    return sorted(runs, key=place)
