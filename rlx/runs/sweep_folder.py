"""A sweep's folder: `sweep.json`, and each run's folder under `runs/`."""

import dataclasses
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from rlx.core.errors import Damaged, UserError
from rlx.core.records import RecordFile, parse
from rlx.core.storage import Folder, open_folder
from rlx.runs.checkpoints import MANIFEST
from rlx.runs.decision import decided
from rlx.runs.results import RETURN, Run, Sweep, ranked
from rlx.runs.run_folder import RunFolder
from rlx.runs.verdict import METRIC, read_verdict

FORMAT = 1
RECORD = "sweep.json"
log = logging.getLogger("rlx")

Stack = tuple[tuple[str, int], ...]
"""The members that one trial trains, each as (run id, seed)."""


@dataclass(frozen=True)
class Proposal:
    """A setting that Optuna proposed."""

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

    def __post_init__(self) -> None:
        parse(
            tuple[str, str, Literal["max", "min"], int], [self.spec[key] for key in ("name", "metric", "mode", "seed")]
        )
        parse(tuple[str, dict[str, Any] | None], [self.spec["search"], self.spec["scheduler"]])
        for way in self.spec["space"].values():
            parse(tuple[str, list[Any]], [way["kind"], way["values"]])
        if not all(re.fullmatch(r"[\w-]+", run_id) for run_id in self.runs):
            raise ValueError("a run's id is no folder's name")


@dataclass(frozen=True)
class Choice:
    """The best run on one dataset. It holds until a run finishes that is not `among` those it was chosen from."""

    run: str
    among: tuple[str, ...]


@dataclass(frozen=True)
class Choices:
    choices: tuple[Choice, ...] = ()


class SweepFolder:
    """Remembers runs that have finished, so that watching a large sweep stays cheap."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._folders: dict[str, RunFolder] = {}
        self._finished: dict[str, Run] = {}
        self._written: SweepRecord | None = None
        self.record_file = RecordFile(folder, RECORD, SweepRecord, FORMAT)
        self._choice_file = RecordFile(folder, "choice.json", Choices, FORMAT)

    def exists(self) -> bool:
        return bool(self._written) or self.record_file.exists()

    @property
    def record(self) -> SweepRecord:
        """The sweep's record, read afresh unless this object is its writer."""
        record = self._written or self.record_file.read()
        assert record
        return record

    def recorded_runs(self) -> tuple[str, ...]:
        record = self.record_file.read(or_spare=True)
        return record.runs if record else ()

    def write(self, record: SweepRecord) -> None:
        self.record_file.write(record)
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
        """A run that is missing or damaged is listed in `unreadable`, and never hands its place to another."""
        record, runs, unreadable, damaged = self.record, [], {}, []
        name, metric, mode = (record.spec[key] for key in ("name", "metric", "mode"))
        for run_id in record.runs:
            try:
                runs.append(self.run_result(run_id, metric, active=active))
            except Damaged as error:
                unreadable[run_id] = str(error)
                damaged.append(str(error))
            except UserError:
                if self.run(run_id).record_file.exists():
                    raise
                unreadable[run_id] = f"{self.run(run_id).folder} is missing. The sweep's command trains it again."
        damaged += [m.reason for run in runs for m in run.members if m.reason and MANIFEST in m.reason]
        sweep = Sweep(
            name=name, sweep_dir=self.folder.location, metric=metric, mode=mode, runs=runs, unreadable=unreadable
        )
        chosen = [] if sweep.by_estimate else self._chosen(runs)
        doubt: str | None
        if lost := [run_id for run_id in chosen if run_id not in (run.id for run in runs if run.scored)]:
            doubt = f"Its best run, {lost[0]}, is missing, damaged or unfinished. The sweep's command trains it again."
        else:
            covered = {run.dataset for run in runs if run.id in chosen} >= {run.dataset for run in runs if run.scored}
            doubt = damaged[0] if damaged and not (chosen and covered) else None
        return dataclasses.replace(sweep, runs=ranked(runs, mode, chosen), doubt=doubt, damaged=bool(damaged))

    def _chosen(self, runs: list[Run]) -> list[str]:
        """The runs of the stored choices that still hold."""
        chosen = []
        for choice in (self._choice_file.read(or_spare=True) or Choices()).choices:
            datasets = {run.dataset for run in runs if run.id in choice.among}
            if all(run.id in choice.among for run in runs if run.scored and run.dataset in datasets):
                chosen.append(choice.run)
        return chosen

    def choose(self, sweep: Sweep, best: Iterable[Run]) -> None:
        """Store the best run on each dataset: the one that this folder stands for, and that its report names."""
        choices = Choices(
            tuple(
                Choice(winner.id, tuple(sorted(r.id for r in sweep.runs if r.scored and r.dataset == winner.dataset)))
                for winner in best
            )
        )
        if choices.choices and choices != self._choice_file.read(or_spare=True):
            self._choice_file.write(choices)

    def forget_choice(self) -> None:
        """For when the runs' scores are about to change."""
        self._choice_file.write(Choices())

    def runs(self, *, active: bool) -> list[tuple[RunFolder, Run]]:
        """The sweep's runs, best first; or the one run, if this folder is not a sweep's."""
        if self.exists():
            sweep = self.result(active=active)
            for reason in sweep.unreadable.values():
                log.warning(reason)
            return [(self.run(run.id), run) for run in sweep.runs]
        run = find_run(self.folder)
        return [(run, run.result(active=active))]


def phases_home(run: Folder) -> Folder:
    """Where a run's phases are kept: in its sweep's folder, if it has one, so that they are shared."""
    in_sweep = run.parent.location.endswith("/runs") and run.parent.parent.read(RECORD)
    return (run.parent.parent if in_sweep else run) / "phases"


def find_run(location: Any, *, or_top_estimate: bool = False) -> RunFolder:
    """The run that a folder stands for: its own, a sweep's best, or the one inside an RLlib checkpoint.

    A sweep that is ranked by an off-policy estimate stands for none, unless the caller only wants to study it.
    """
    folder = open_folder(location)
    checkpoint = open_folder(folder.location.removesuffix("/rlx"))
    if checkpoint.read("rllib_checkpoint.json") is not None:
        return RunFolder(checkpoint / "rlx", saved_on_request=True)
    sweep_folder = SweepFolder(folder)
    if not sweep_folder.exists():
        return RunFolder(folder)
    sweep = sweep_folder.result()
    top = list(sweep.top_by_dataset.values())
    if verdict := read_verdict(folder):
        try:
            return decided(folder, verdict).verified(folder)
        except UserError:
            if not (or_top_estimate and top):
                raise
    elif sweep.metric == METRIC:
        raise UserError(f"{folder} has no verdict yet. Repeat the command that began it, or run `rlx judge {folder}`.")
    if sweep.doubt:
        raise UserError(f"{folder} stands for no run now. {sweep.doubt} Or name one of the runs in {folder}/runs.")
    if not top:
        raise UserError(f"No run in {folder} has finished with a score. Name one of those in {folder}/runs.")
    if sweep.by_estimate and not or_top_estimate:
        raise UserError(
            f"{folder} is ranked by {sweep.metric}, an off-policy estimate, and the top estimate can be far worse than "
            f"the logged controller. Run `rlx judge {folder}`, or name a run in {folder}/runs."
        )
    if len({run.dataset for run in sweep.runs}) > 1:
        choices = ", ".join(run.run_dir for run in top)
        raise UserError(f"{folder} has a best run for each of its datasets. Name one: {choices}.")
    if sweep.by_estimate or sweep.unreadable or not all(run.ended for run in sweep.runs):
        log.warning(f"Using {top[0].id}, which has the top {sweep.metric} among the finished runs in {folder}.")
    return sweep_folder.run(top[0].id)


def find_policy(location: Any, seed: int | None) -> tuple[RunFolder, int | None]:
    """The run and the seed to act with. A verdict chooses both, unless a run's own folder is named with a seed."""
    folder = open_folder(location)
    is_run = RunFolder(folder).record_file.exists()
    if (is_run and seed is not None) or not (verdict := read_verdict(folder)):
        return find_run(folder), seed
    pick = decided(folder, verdict)
    if seed not in (None, pick.seed):
        raise UserError(f"{folder} stands for {pick.name}. For another seed, name its run's folder.")
    return pick.verified(folder), pick.seed


def sweep_of_one(run: RunFolder, active: bool) -> Sweep:
    """A single run as a sweep, ranked by the best metric that it logs."""
    config, metric, mode = run.record.config, RETURN, "max"
    if run.record.problem.rollouts_off:
        if run.record.problem.experiences:
            metric = "train/episode_return"
        elif methods := config.get("eval.ope.methods"):
            metric = f"eval/{methods[0]}"
        elif config.get("data.held_out"):
            metric, mode = "eval/held_out_error", "min"
    result = run.result(metric, active=active)
    return Sweep(name=run.id, sweep_dir=run.folder.location, metric=metric, mode=mode, runs=[result])
