"""A run's folder: `run.json`, and a folder for each seed. It is the record of the run."""

import dataclasses
import functools
import uuid
from dataclasses import dataclass, field
from typing import Any

from rlx.config.identity import differences, identity
from rlx.config.loading import build_config
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, UserError
from rlx.core.records import decode, encode, parse, without_password
from rlx.core.storage import Folder
from rlx.training.checkpoints import Manifest, MemberFolder
from rlx.training.problem import Problem
from rlx.training.results import RETURN, Member, Run, mean_and_error, run_status

FORMAT = 1
RECORD = "run.json"
_SCHEDULE = "schedule.json"


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    uid: str
    """Finds the run again in MLflow."""
    config: dict[str, Any]
    """Every setting, by dotted key."""
    params: dict[str, Any]
    problem: Problem


@dataclass(frozen=True, kw_only=True)
class Change:
    step: int
    donor: str
    params: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    """The keys of the run's config that these params change."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """What a scheduler has decided about the run. Only the sweep's driver writes it."""

    stopped: str | None = None
    changes: tuple[Change, ...] = ()


class RunFolder:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.id = folder.location.rpartition("/")[2]

    @functools.cached_property
    def record(self) -> RunRecord:
        content = self.folder.read(RECORD)
        if content is None:
            raise UserError(f"{self.folder} is not the folder of an rlx run or sweep.")
        return parse(RunRecord, decode(content, FORMAT, f"{self.folder}/{RECORD}"))

    @property
    def seeds(self) -> list[int]:
        return list(self.record.config["train.seeds"])

    def member(self, seed: int) -> MemberFolder:
        return MemberFolder(self.folder / f"seed-{seed}")

    def schedule(self) -> Schedule:
        content = self.folder.read(_SCHEDULE)
        return parse(Schedule, decode(content, FORMAT, f"{self.folder}/{_SCHEDULE}")) if content else Schedule()

    def set_schedule(self, schedule: Schedule) -> None:
        self.folder.write(_SCHEDULE, encode(dataclasses.asdict(schedule), FORMAT))

    def latest_settings(self) -> dict[str, Any]:
        """The stored config, with what PBT has changed."""
        changes = self.schedule().changes
        return {**self.record.config, **(changes[-1].settings if changes else {})}

    def checkpoint_step(self) -> int:
        """The step that every seed has saved."""
        return min(self.member(seed).checkpoint_step() for seed in self.seeds)

    def score_at(self, metric: str, step: int) -> float | None:
        histories = [self.member(seed).history(step) for seed in self.seeds]
        return mean_and_error(
            [rows[-1].get(metric) if rows and rows[-1]["step"] == step else None for rows in histories]
        )[0]

    def config(self) -> Config:
        return build_config(base=self.record.config)

    def check(self, config: Config, problem: Problem, remedy: str | None = None) -> None:
        """Refuse to go on in this folder with anything that would change its result. `remedy` ends the message."""
        if self.folder.read(RECORD) is None:
            if {"sweep.json", "runs"} & set(self.folder.names()):
                raise ConfigError(f"{self.folder} holds a sweep, or other runs. {remedy or 'Choose another --out.'}")
            return
        old, new = (
            {**identity(c, p.fingerprint), "the action bounds": (p.units.action_low, p.units.action_high)}
            for c, p in ((self.config(), self.record.problem), (config, problem))
        )
        for side, spaces in ((old, self.record.problem.units.spaces), (new, problem.units.spaces)):
            side["the observations' names"] = tuple(name.casefold() for name in spaces.observation_names)
        if old["model.model_name"] != new["model.model_name"]:
            old, new = ({"model.model_name": side["model.model_name"]} for side in (old, new))
        if changes := differences(old, new):
            remedy = remedy or "Choose another --out, and add --from to train on from this run."
            raise ConfigError(f"{self.folder} holds a run with other settings: {'; '.join(changes)}. {remedy}")

    def open(self, config: Config, problem: Problem, params: dict[str, Any] | None = None) -> None:
        """Begin the run, or note the incidental settings with which it resumes."""
        self.check(config, problem)
        uid, uri = uuid.uuid4().hex, config.tracking.uri
        if self.folder.read(RECORD) is not None:
            uid, problem = self.record.uid, dataclasses.replace(problem, units=self.record.problem.units)
        stored = {
            **config.flat(),
            "tracking.uri": uri and without_password(uri),
        }
        self.write(RunRecord(uid=uid, config=stored, params=params or {}, problem=problem))

    def write(self, record: RunRecord) -> None:
        self.folder.write(RECORD, encode(dataclasses.asdict(record), FORMAT))
        self.__dict__.pop("record", None)

    def result(self, metric: str = RETURN, *, active: bool = False) -> Run:
        """`active` says that a process is at work here. If none is, what was running has been stopped."""
        record, schedule = self.record, self.schedule()
        manifests = [self.member(seed).manifest() for seed in self.seeds]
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


def _member(seed: int, manifest: Manifest, schedule: Schedule, active: bool) -> Member:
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
    )
