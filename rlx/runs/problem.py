"""What a run stores about its data and its environment."""

from dataclasses import dataclass
from typing import Any

from rlx.data.familiarity import Familiarity
from rlx.data.units import Scaler, Units
from rlx.envs.making import EnvPlan
from rlx.envs.task_view import TaskView


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Stored with the run, so that its policies act and are scored without the dataset."""

    units: Units
    fingerprint: str
    summary: dict[str, Any]
    env: EnvPlan | None
    rollouts_off: str | None
    """Why there are no rollouts, if there are none."""
    reference_scores: tuple[float, float] | None
    warnings: tuple[str, ...]
    earlier_steps: int = 0
    """Updates made by the runs that this one trains on from."""
    experiences: tuple[EnvPlan, ...] = ()
    """The environments that an online run trains in, in turn."""
    logged: Scaler | None = None
    """Each observation column's mean and deviation in the log, whichever scaler is used. None if there is no log."""
    little_data: str | None = None
    """The warning that the data supports no firm conclusion, if that is among the warnings."""
    familiar: Familiarity | None = None
    """Where the log's observations lie. None if there is no log."""
    task_view: TaskView | None = None
    """If the policy observes its task."""
