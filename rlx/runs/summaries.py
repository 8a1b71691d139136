"""Means over a run's seeds of what it logged without an environment: estimates, support and phases."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlx.core.storage import open_folder
from rlx.core.wording import counted, number, with_error
from rlx.runs.results import ESTIMATES, Run, mean_and_error
from rlx.runs.run_folder import RunFolder

COSTS = ("eval/cost_rate", "eval/mb_ope_cost_rate", "eval/mb_ope_cost", "eval/fqe_cost")
_HIGH_UNSUPPORTED = 0.25
"""Five times the share that the data's own actions get."""
_POOR_DYNAMICS = 0.9
"""Of the error of predicting no change."""


@dataclass(frozen=True)
class Estimated:
    value: float
    error: float | None
    """The standard error of that mean."""
    start_spread: float | None
    model_spread: float | None

    @property
    def text(self) -> str:
        return with_error(self.value, self.error)


@dataclass(frozen=True)
class Support:
    action_gap: float
    unsupported: float

    @property
    def high(self) -> bool:
        return self.unsupported > _HIGH_UNSUPPORTED


@dataclass(frozen=True)
class PhaseFit:
    name: str
    steps: int
    held_out_error: float
    errors_after: tuple[tuple[int, float], ...] = ()
    """For dynamics: numbers of held-out steps, each with the error as a share of that of predicting no change."""
    drift: float = 0.0
    """For dynamics: the least of those shares over many steps, without what the plant's own noise adds."""

    @classmethod
    def of(cls, name: str, metrics: Mapping[str, Any]) -> "PhaseFit":
        """From metrics whose keys start with the phase's name."""
        prefix = f"{name}/error_after_"
        after = sorted((int(key.removeprefix(prefix)), v) for key, v in metrics.items() if key.startswith(prefix))
        steps, error = round(metrics[f"{name}/steps"]), metrics[f"{name}/held_out_error"]
        return cls(name, steps, error, tuple(after), metrics.get(f"{name}/drift") or 0.0)

    @property
    def text(self) -> str:
        shares = ", ".join(f"{number(error)} after {steps}" for steps, error in self.errors_after)
        return f"held-out error {number(self.held_out_error)}" + (shares and f"; against no change, {shares} steps")

    @property
    def poor(self) -> bool:
        return self.drift > _POOR_DYNAMICS

    @property
    def doubt(self) -> str:
        steps, error = self.errors_after[-1]
        return (
            f"After {counted(steps, 'held-out step')}, the dynamics have {error:.0%} of the error of predicting no "
            "change, so put little trust in what is built on them."
        )


def _over_seeds(run: Run, metric: str) -> tuple[float | None, float | None]:
    return mean_and_error([member.metrics.get(metric) for member in run.members])


def estimates(run: Run) -> dict[str, Estimated]:
    """The off-policy estimates that every seed has, by metric."""
    found = {}
    for metric in ESTIMATES:
        value, error = _over_seeds(run, metric)
        if value is not None:
            starts, models = (_over_seeds(run, f"{metric}_{kind}_spread")[0] for kind in ("start", "model"))
            found[metric] = Estimated(value, error, starts, models)
    return found


def costs(run: Run) -> dict[str, float]:
    """The means of those of `COSTS` that every seed has."""
    return {metric: mean for metric in COSTS if (mean := _over_seeds(run, metric)[0]) is not None}


def picks(runs: list[Run]) -> dict[str, Run]:
    """The finished run that each method values highest, by metric."""
    valued = [(run, estimates(run)) for run in runs if run.status == "finished"]
    return {
        metric: max(rivals, key=lambda rival: rival[1])[0]
        for metric in ESTIMATES
        if (rivals := [(run, by_metric[metric].value) for run, by_metric in valued if metric in by_metric])
    }


def support(run: Run) -> Support | None:
    gap, share = (_over_seeds(run, f"support/{name}")[0] for name in ("action_gap", "unsupported"))
    return None if gap is None or share is None else Support(gap, share)


def phases(runs: list[Run]) -> dict[PhaseFit, list[str]]:
    """Each trained phase once, with the ids of the runs that share it."""
    users: dict[PhaseFit, list[str]] = {}
    for run in runs:
        metrics = {key: value for member in run.members for key, value in member.metrics.items() if value is not None}
        logged = {key.removeprefix("phase/"): value for key, value in metrics.items() if key.startswith("phase/")}
        for name in (key.partition("/")[0] for key in logged if key.endswith("/held_out_error")):
            users.setdefault(PhaseFit.of(name, logged), []).append(run.id)
    return users


def little_data(run: Run) -> str | None:
    """The run's stored warning that its data supports no firm conclusion, if it has one."""
    return RunFolder(open_folder(run.run_dir)).record.problem.little_data
