"""A continual run's returns in every experience, before training and after each."""

from dataclasses import dataclass

from rlx.core.wording import number, with_error
from rlx.envs.making import EnvPlan
from rlx.runs.results import STAGE, mean_and_error
from rlx.runs.run_folder import RunFolder

MEASURES = ("forgetting", "backward_transfer", "forward_transfer")


@dataclass(frozen=True, kw_only=True)
class Continual:
    """Means over a run's seeds, as far as all of them have come."""

    experiences: list[str]
    trained: list[int]
    """For each stage, the experience that it follows, or -1 before training."""
    matrix: list[list[float | None]]
    """[stage, experience]. A return is None from before its experience was appended."""
    measures: dict[str, dict[str, float | None]]
    """The `value` and standard `error` of each, at the last stage. Empty until two experiences are done."""

    @property
    def stages(self) -> list[str]:
        return [f"after {index}" if index >= 0 else "before training" for index in self.trained]

    @property
    def measures_text(self) -> dict[str, str]:
        return {name.replace("_", " "): with_error(**measure) for name, measure in self.measures.items()}

    def shade(self, value: float | None, experience: int) -> float:
        """From 0 at the column's lowest to 1 at its highest, since experiences' returns may not compare."""
        column = [known for row in self.matrix if (known := row[experience]) is not None]
        span = max(column, default=0) - min(column, default=0)
        return (value - min(column)) / span if span and value is not None else 0


def continual(run: RunFolder) -> Continual | None:
    plans = run.record.problem.experiences
    if len(plans) < 2 or run.record.problem.rollouts_off:
        return None
    stages = list(zip(*([row for row in run.member(s).history() if STAGE in row] for s in run.seeds), strict=False))
    if not stages:
        return None

    def over_seeds(rows: tuple[dict[str, float], ...], name: str) -> tuple[float | None, float | None]:
        return mean_and_error([row.get(name) for row in rows])

    measured = {name: over_seeds(stages[-1], f"continual/{name}") for name in MEASURES}
    return Continual(
        experiences=[_label(plan) for plan in plans],
        trained=[int(rows[0][STAGE]) - 1 for rows in stages],
        matrix=[[over_seeds(rows, f"eval/experience_{index}")[0] for index in range(len(plans))] for rows in stages],
        measures={name: {"value": v, "error": error} for name, (v, error) in measured.items() if v is not None},
    )


def _label(plan: EnvPlan) -> str:
    return " ".join([plan.id, *(f"{key}={number(value)}" for key, value in (plan.kwargs | (plan.task or {})).items())])
