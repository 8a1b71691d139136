"""A user's Tune callbacks in a sweep: what they see of a trial, and where their files go."""

import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial

from rlx.core.errors import UserError
from rlx.core.storage import Folder
from rlx.tune.plan import PlannedRun
from rlx.tune.search import TrialPlan

LOGS = "tune-logs"
_HOOKS = [name for name in vars(tune.Callback) if name == "setup" or name.startswith("on_")]


def checked(callbacks: Iterable[Any]) -> list[tune.Callback]:
    if not isinstance(callbacks, Iterable):
        raise UserError(f"callbacks must be a list of ray.tune.Callback objects, not {callbacks!r}.")
    callbacks = list(callbacks)
    for callback in callbacks:
        if isinstance(callback, type) or not isinstance(callback, tune.Callback):
            raise UserError(f"callbacks must hold ray.tune.Callback objects, and {callback!r} is not one.")
    return callbacks


def trial_params(plan: TrialPlan, runs: Mapping[str, PlannedRun]) -> dict[str, Any]:
    """A trial's run, seeds and params. Where its members differ, a key has a list with a value for each."""
    members = [{"run": run_id, **runs[run_id].params, **plan.changes} for run_id, _ in plan.stack]
    columns = {key: [member.get(key) for member in members] for member in members for key in member}
    shared = {key: values[0] if values.count(values[0]) == len(values) else values for key, values in columns.items()}
    return {**shared, "seeds": [seed for _, seed in plan.stack]}


def trial_name(trial: Trial) -> str:
    run = trial.config["run"]
    return f"{run if isinstance(run, str) else run[0]}_{trial.trial_id}"


class Guarded(tune.Callback):
    """Hands a callback's errors to `on_error`. Tune would take some for the trial's own, and train it again."""

    def __init__(self, callback: tune.Callback, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        for hook in _HOOKS:
            setattr(self, hook, functools.partial(self._call, getattr(callback, hook)))

    def _call(self, hook: Callable[..., None], **info: Any) -> None:
        try:
            hook(**info)
        except Exception as error:
            self._on_error(error)


def keep_logs(trial: Trial, sweep: Folder) -> None:
    """Copy what loggers wrote for a trial that has ended, from Ray's temporary folder into the sweep's."""
    if trial.relative_logdir:
        logs = Path(trial.local_path)
        for file in filter(Path.is_file, logs.rglob("*")):
            if file.name not in ("error.txt", "error.pkl"):  # Tune's own, which may hold a secret
                (sweep / LOGS / str(trial)).write(file.relative_to(logs).as_posix(), file.read_bytes())
