"""A run's folder, which is its record: `run.json`, and a folder for each seed."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any, Literal

from rlx.core import credentials
from rlx.core.errors import Damaged, UserError
from rlx.core.records import RecordFile, parse
from rlx.core.storage import Folder
from rlx.data.familiarity import Familiarity
from rlx.data.units import Scaler
from rlx.runs.checkpoints import Manifest, MemberFolder, MemberState
from rlx.runs.code import Code
from rlx.runs.problem import Problem
from rlx.runs.results import RETURN, Member, Run, mean_and_error, run_status

FORMAT = 2
_SCHEDULE_FORMAT = 1
RECORD = "run.json"
Step = int | Literal["latest", "best"] | None
"""Which checkpoint of a run. None stands for a finished run's last."""

_READ_DIRECTLY: dict[str, Any] = {
    "model.model_name": str, "imports": list[str], "data.path": str | None, "train.total_train_steps": int,
    "eval.seed": int, "eval.n_eval_episodes": int, "train.seeds": list[int],
}  # fmt: skip
"""The stored settings that are used without building a config, which would check them."""


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    uid: str
    """Finds the run again in MLflow."""
    config: dict[str, Any]
    """Every setting, by dotted key."""
    params: dict[str, Any]
    problem: Problem
    code: Code | None = None
    """None if the run was begun in format 1."""
    shown: tuple[str, ...] = ()
    """The keys that describe the run to people: those that apply to it, and are central or were set."""
    varied: tuple[str, ...] = ()
    """The keys that have a value for each seed."""

    def __post_init__(self) -> None:
        self.config.update({key: parse(hint, self.config[key]) for key, hint in _READ_DIRECTLY.items()})
        units, summary = self.problem.units, self.problem.summary
        parse(tuple[int, int, float | None], [summary[key] for key in ("episodes", "transitions", "return_mean")])
        scalers = filter(None, (units.observations, self.problem.logged))
        widths = {len(side) for scaler in scalers for side in (scaler.center, scaler.spread)}
        if not (self.config["train.seeds"] and self.config["train.total_train_steps"] > 0):
            raise ValueError("the run has no seeds, or no steps")
        if widths != {units.spaces.observation_size} or len(units.action_low) != len(units.action_high):
            raise ValueError("the units do not fit the spaces")


def _migrate(fields: dict[str, Any], version: int) -> dict[str, Any]:
    """Format 1 could hold a tracking password, and had the log's mean and deviation only in its scaler.

    It read no logged costs, and its dynamics' default budget was the agent's.
    """
    config, problem = fields["config"], fields["problem"]
    if (uri := config.get("tracking.uri")) and (address := credentials.Address.parse(uri)).has_secret:
        config["tracking.uri"] = address.public
    fixed = config["data.observation_mean"] is not None or config["data.observation_std"] is not None
    if problem["summary"]["transitions"] and config["data.observation_scaler"] != "none" and not fixed:
        problem["logged"] = problem["units"]["observations"]  # under min_max it is wider than the deviation
        problem["familiar"] = dataclasses.asdict(Familiarity.around(parse(Scaler, problem["logged"])))
    config["data.cost"] = "none" if config["data.path"] else None
    if "d" in config["model.train_schedule"] or config["model.model_name"] in ("mobile", "mopo", "mopp"):
        budget = min(config["train.total_train_steps"], 100_000)
        config["env.learned.train_steps"] = config["env.learned.train_steps"] or budget
    problem["little_data"] = next((text for text in problem["warnings"] if text.startswith("So little data")), None)
    fields["varied"] = [
        key
        for key, value in config.items()
        if key.startswith(("hp.", "train.")) and isinstance(value, list) and {*map(type, value)} == {float}
    ]
    return fields


@dataclass(frozen=True, kw_only=True)
class Change:
    step: int
    donor: str
    params: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    """The keys of the run's config that these params change."""


@dataclass(frozen=True, kw_only=True)
class SchedulerDecisions:
    """What a scheduler has decided about the run. Only the sweep's driver writes it."""

    stopped: str | None = None
    changes: tuple[Change, ...] = ()


class RunFolder:
    def __init__(self, folder: Folder, *, saved_on_request: bool = False) -> None:
        """An RLlib checkpoint is `saved_on_request`: it stands for its weights, whether or not its run finished."""
        self.folder, self._saved_on_request = folder, saved_on_request
        self.id = folder.location.rpartition("/")[2]
        self.record_file = RecordFile(folder, RECORD, RunRecord, FORMAT, _migrate)
        self.schedule_file = RecordFile(folder, "schedule.json", SchedulerDecisions, _SCHEDULE_FORMAT)

    @functools.cached_property
    def record(self) -> RunRecord:
        if record := self.record_file.read():
            return record
        if self.has_checkpoints():
            raise Damaged(f"{self.folder}/{RECORD} is missing. Restore it from a backup, or from MLflow's artifact.")
        raise UserError(f"{self.folder} is not the folder of an rlx run or sweep.")

    def stored_members(self) -> list[MemberFolder]:
        """Every member's folder that is there, whatever the record says."""
        return [MemberFolder(self.folder / name) for name in self.folder.names() if name.startswith("seed-")]

    def has_checkpoints(self) -> bool:
        return any(member.checkpoint_files() for member in self.stored_members())

    @property
    def seeds(self) -> list[int]:
        return list(self.record.config["train.seeds"])

    def member(self, seed: int) -> MemberFolder:
        return MemberFolder(self.folder / f"seed-{seed}")

    def schedule(self) -> SchedulerDecisions:
        return self.schedule_file.read() or SchedulerDecisions()

    def set_schedule(self, schedule: SchedulerDecisions) -> None:
        self.schedule_file.write(schedule)

    def latest_settings(self) -> dict[str, Any]:
        """The stored config, with what PBT has changed."""
        changes = self.schedule().changes
        return {**self.record.config, **(changes[-1].settings if changes else {})}

    def member_settings(self, seeds: list[int]) -> dict[str, Any]:
        """The seeds and the scalars that differ by member, for these seeds alone."""
        settings, places = self.latest_settings(), [self.seeds.index(seed) for seed in seeds]
        return {key: [settings[key][place] for place in places] for key in ("train.seeds", *self.record.varied)}

    def checkpoint_step(self, *, verify: bool = False) -> int:
        """The step that every seed has saved and scored."""
        return min(self.member(seed).checkpoint_step(verify=verify) for seed in self.seeds)

    def usable_seeds(self) -> list[int]:
        """The seeds that have a checkpoint, and have not diverged."""
        manifests = {seed: self.member(seed).manifest() for seed in self.seeds}
        return [seed for seed, found in manifests.items() if found.checkpoints and found.progress.diverged_at is None]

    def default_seed(self) -> int:
        """The lowest seed that did not diverge. A seed that is missing or damaged is never passed over."""
        for seed in sorted(self.seeds):
            if self.member(seed).manifest().progress.diverged_at is None:
                return seed
        raise UserError(f"Every seed of {self.folder} has diverged.")

    def chosen_step(self, seed: int, step: Step) -> int:
        """The step of the checkpoint to act with. An unfinished member has one only if `step` names it."""
        if seed not in self.seeds:
            raise UserError(f"{self.folder} has no seed {seed}. Its seeds are {self.seeds}.")
        manifest = self.member(seed).manifest()
        if manifest.progress.diverged_at is not None:
            raise UserError(f"Seed {seed} of {self.folder} has diverged.")
        if not manifest.checkpoints:
            raise UserError(
                f"Seed {seed} of {self.folder} has no checkpoint yet. The command that began it resumes it."
            )
        steps = [saved.progress.step for saved in manifest.checkpoints]
        if step == "best":
            if manifest.best:
                return manifest.best.progress.step
            why = self.record.problem.rollouts_off or "None was kept as it trained."
            raise UserError(f"Seed {seed} of {self.folder} has no best checkpoint, which real returns choose. {why}")
        if step is None and not (
            manifest.status == "finished" or manifest.checkpoints[-1].named or self._saved_on_request
        ):
            total = self.record.config["train.total_train_steps"]
            raise UserError(
                f"{self.folder} is unfinished: seed {seed} was saved at step {steps[-1]:,} of {total:,}. Resume it "
                f"with the command that began it. To use it as it is, add --step={steps[-1]} or --step=latest "
                "(in Python, `step`)."
            )
        if step not in (None, "latest", *steps):
            raise UserError(f"Seed {seed} of {self.folder} has no checkpoint at step {step}. It has {steps}.")
        return step if isinstance(step, int) else steps[-1]

    def load(self, seed: int, step: Step) -> MemberState:
        chosen = self.chosen_step(seed, step)
        return self.member(seed).load("best" if step == "best" else chosen)

    def score_at(self, metric: str, step: int) -> float | None:
        histories = [self.member(seed).history(step) for seed in self.seeds]
        return mean_and_error(
            [rows[-1].get(metric) if rows and rows[-1]["step"] == step else None for rows in histories]
        )[0]

    def write(self, record: RunRecord) -> None:
        self.record_file.write(record)
        self.__dict__.pop("record", None)

    def result(self, metric: str = RETURN, *, active: bool = False) -> Run:
        """`active` says that a process is at work here. If none is, what was running has been stopped."""
        record, schedule = self.record, self.schedule()
        manifests = [_manifest_or_failure(self.member(seed)) for seed in self.seeds]
        members = [
            _member(seed, manifest, schedule, active) for seed, manifest in zip(self.seeds, manifests, strict=True)
        ]
        score, error = mean_and_error([member.metrics.get(metric) for member in members])
        rates = [m.progress.step / m.progress.seconds for m in manifests if m.progress.seconds]
        status = run_status(members)
        return Run(
            id=self.id,
            run_dir=self.folder.location,
            algorithm=record.config["model.model_name"],
            dataset=record.config["data.path"]
            or (record.problem.experiences[-1].id if record.problem.experiences else "arrays"),
            data_return_mean=record.problem.summary["return_mean"],
            params=record.params,
            status="stopped" if status == "running" and not active else status,
            steps=min(manifest.progress.step for manifest in manifests),
            total_steps=record.config["train.total_train_steps"],
            unit="steps" if record.problem.experiences else "updates",
            updates_per_second=sum(rates) if rates else None,
            score=score,
            score_error=error,
            members=members,
            changes=[dataclasses.asdict(change) for change in schedule.changes],
        )


def _manifest_or_failure(member: MemberFolder) -> Manifest:
    try:
        return member.manifest()
    except Damaged as error:
        return Manifest(status="failed", reason=str(error))


def _member(seed: int, manifest: Manifest, schedule: SchedulerDecisions, active: bool) -> Member:
    status, reason = manifest.status, manifest.reason
    if status == "diverged":
        reason = f"its values were not finite by step {manifest.progress.diverged_at:,}"
    elif schedule.stopped:
        status, reason = "stopped", schedule.stopped
    elif status == "running" and not active:
        status = "stopped"
    elif status == "stopped" and active:  # interrupted earlier, and now waiting its turn
        status = "pending"
    metrics = {} if status == "diverged" else manifest.metrics
    return Member(
        seed=seed,
        status=status,
        steps=manifest.progress.step,
        return_mean=metrics.get(RETURN),
        normalized_score=metrics.get("eval/normalized_score"),
        metrics=metrics,
        reason=reason,
        best_step=manifest.best.progress.step if manifest.best else None,
        best_return_mean=manifest.best.return_mean if manifest.best else None,
    )
