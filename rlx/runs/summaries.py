"""Means over a run's seeds of what it logged without an environment: estimates, support and phases."""

from dataclasses import dataclass

from rlx.core.storage import open_folder
from rlx.core.wording import with_error
from rlx.runs.results import ESTIMATES, Run, mean_and_error
from rlx.runs.run_folder import RunFolder

_HIGH_UNSUPPORTED = 0.25
"""Five times the share that the data's own actions get."""
_POOR_DYNAMICS = 0.5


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

    @property
    def poor(self) -> bool:
        return self.name == "d" and self.held_out_error > _POOR_DYNAMICS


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
        logged = {key: value for member in run.members for key, value in member.metrics.items() if value is not None}
        for name in (key.split("/")[1] for key in logged if key.startswith("phase/") and key.endswith("_error")):
            fit = PhaseFit(name, round(logged[f"phase/{name}/steps"]), logged[f"phase/{name}/held_out_error"])
            users.setdefault(fit, []).append(run.id)
    return users


def little_data(run: Run) -> str | None:
    """The run's stored warning that its data supports no firm conclusion, if it has one."""
    return RunFolder(open_folder(run.run_dir)).record.problem.little_data
