"""Weights & Biases: a run for each of rlx's, grouped by sweep."""

import itertools
from typing import Any

import wandb

from rlx.config.tree import with_shorthands
from rlx.core.storage import Folder
from rlx.runs.run_folder import RunFolder
from rlx.tracking.target import WandbTarget
from rlx.tracking.unsent import Unsent


class WandbMirror:
    def __init__(self, folder: Folder, target: WandbTarget) -> None:
        self._folder, self._target, self._unsent = folder, target, Unsent(folder, "wandb")
        self._open: dict[str, Any] = {}

    def sync(self, *, active: bool) -> dict[str, str | None]:
        for folder, run in self._unsent.changed_runs(active=active):
            with self._unsent.points(folder) as points:
                for step, logged in itertools.groupby(points, key=lambda item: item[1].step):
                    self._run(folder).log({"global_step": step, **{name: point.value for name, point in logged}})
            if run.ended and run.id in self._open:
                self._open.pop(run.id).finish(exit_code=int(run.status in ("failed", "diverged")))
        while self._open and not active:
            self._open.popitem()[1].finish()
        return {}

    def _run(self, folder: RunFolder) -> Any:
        if folder.id not in self._open:
            settings, in_sweep = self._target.settings, folder.folder.location != self._folder.location
            self._open[folder.id] = wandb.init(
                project=settings.project,
                entity=settings.entity,
                mode=settings.mode,
                dir=self._target.directory,
                id=folder.record.uid,
                resume="allow",
                reinit="create_new",
                name=folder.id if in_sweep else settings.name or folder.id,
                group=settings.name or self._folder.location.rpartition("/")[2] if in_sweep else None,
                config={
                    key: v
                    for key, v in with_shorthands(folder.record.config).items()
                    if not key.startswith("tracking.")
                },
                # It would describe this process, which is not the one that trains.
                settings=wandb.Settings(silent=True, console="off", x_disable_stats=True, x_disable_meta=True),
            )
            self._open[folder.id].define_metric("*", step_metric="global_step")
        return self._open[folder.id]
