"""A sweep's folder: `sweep.json`, and each run's folder under `runs/`."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from rlx.core.errors import UserError
from rlx.core.records import decode, encode, parse
from rlx.core.storage import Folder, open_folder
from rlx.training.results import Run, Sweep, ranked
from rlx.training.run_folder import RunFolder

FORMAT = 1
RECORD = "sweep.json"

Stack = tuple[tuple[str, int], ...]
"""The members that one trial trains, each as (run id, seed)."""


@dataclass(frozen=True)
class Proposal:
    """One of Optuna's."""

    place: str
    """Names the grid point whose study made it."""
    run: str
    drawn: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class SweepRecord:
    uid: str
    spec: dict[str, Any]
    """The sweep file, with its defaults and overrides."""
    runs: tuple[str, ...] = ()
    stacks: tuple[Stack, ...] = ()
    """Kept so that members resume beside the same neighbours, and so to the bit."""
    proposals: tuple[Proposal, ...] = ()
    generation: int = 0
    """The last step at which PBT has made its selection."""


class SweepFolder:
    """Remembers runs that have finished, so that watching a large sweep stays cheap."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._folders: dict[str, RunFolder] = {}
        self._finished: dict[str, Run] = {}
        self._written: SweepRecord | None = None

    def exists(self) -> bool:
        return bool(self._written or self.folder.read(RECORD))

    @property
    def record(self) -> SweepRecord:
        """Read afresh, unless this is the writer."""
        return self._written or parse(
            SweepRecord, decode(self.folder.read(RECORD) or b"", FORMAT, f"{self.folder}/{RECORD}")
        )

    def write(self, record: SweepRecord) -> None:
        self.folder.write(RECORD, encode(dataclasses.asdict(record), FORMAT))
        self._written = record

    def run(self, run_id: str) -> RunFolder:
        if run_id not in self._folders:
            self._folders[run_id] = RunFolder(self.folder / f"runs/{run_id}")
        return self._folders[run_id]

    def run_result(self, run_id: str, metric: str, *, active: bool) -> Run:
        result = self._finished.get(run_id) or self.run(run_id).result(metric, active=active)
        if result.status == "finished":
            self._finished[run_id] = result
        return result

    def result(self, *, active: bool = False) -> Sweep:
        record = self.record
        name, metric, mode = (record.spec[key] for key in ("name", "metric", "mode"))
        runs = [self.run_result(run_id, metric, active=active) for run_id in record.runs]
        return Sweep(name=name, sweep_dir=self.folder.location, metric=metric, mode=mode, runs=ranked(runs, mode))

    def runs(self, *, active: bool) -> list[tuple[RunFolder, Run]]:
        """The sweep's runs, best first; or the one run, if this folder is not a sweep's."""
        if self.exists():
            return [(self.run(run.id), run) for run in self.result(active=active).runs]
        run = find_run(self.folder)
        return [(run, run.result(active=active))]


def phases_home(run: Folder) -> Folder:
    """Where a run's phases are kept: in its sweep's folder, if it has one, so that they are shared."""
    sweep = open_folder(run.location.rpartition("/runs/")[0] or run)
    return (sweep if run.location.split("/")[-2] == "runs" and sweep.read(RECORD) else run) / "phases"


def find_run(location: Any) -> RunFolder:
    """A run's folder, a sweep's best run, or the run inside an RLlib checkpoint."""
    folder = open_folder(location)
    if "rllib_checkpoint.json" in folder.names():
        return RunFolder(folder / "rlx")
    sweep = SweepFolder(folder)
    if not sweep.exists():
        return RunFolder(folder)
    result = sweep.result()
    if result.best is None:
        if result.best_by_dataset:
            choices = ", ".join(run.run_dir for run in result.best_by_dataset.values())
            raise UserError(f"{folder} has a best run for each of its datasets. Name one: {choices}.")
        raise UserError(f"No run in {folder} has finished with a score. Name one of those in {folder}/runs.")
    return sweep.run(result.best.id)
