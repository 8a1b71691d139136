"""Bringing MLflow up to date with a folder. Doing it twice changes nothing."""

import json
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mlflow.entities import Dataset, DatasetInput, InputTag

from rlx.core.records import digest
from rlx.core.storage import Folder
from rlx.runs.curves import Curves, named_curves, seed_curves
from rlx.runs.results import Member, Run, Sweep
from rlx.runs.run_folder import RunFolder
from rlx.runs.sweep_folder import SweepFolder
from rlx.runs.verdict import verdict_file
from rlx.tracking import labels
from rlx.tracking.mlflow_store import Store, Tracked
from rlx.tracking.policy_model import write_policy
from rlx.tracking.target import Target

_STATUS = {"finished": "FINISHED", "stopped": "KILLED", "diverged": "FAILED", "failed": "FAILED"}
_TRAINING_VIEW = "workflowType=machine_learning"


def _status(status: str, active: bool) -> str:
    return _STATUS.get(status, "RUNNING" if active else "KILLED")


def _has_begun(member: Member) -> bool:
    """What has not begun is left out, since a run's start time cannot be set later."""
    return member.status != "pending" or member.steps > 0


class MlflowMirror:
    """A sweep has a nested run for each of its runs, and a run has one for each seed.

    After a failure, make a new mirror: it asks the store afresh.
    """

    def __init__(self, folder: Folder, target: Target, uri: str) -> None:
        self._folder, self._sweep, self._target = folder, SweepFolder(folder), target
        self._store = Store(target, uri)
        self._failed_upload: str | None = None

    def sync(self, *, active: bool) -> dict[str, str | None]:
        """`active` says that training goes on. If it does not, no run is left running."""
        self._failed_upload, page = None, f"#/experiments/{self._store.experiment}/runs"
        if self._sweep.exists():
            top = self._sync_sweep(active)
            page += f"?{_TRAINING_VIEW}&searchFilter=" + quote(f"tags.rlx.sweep = '{self._sweep.record.uid}'")
        else:
            run = RunFolder(self._folder)
            top = self._sync_run(run, run.result(active=active), {}, active)
            page += f"/{top.id}?{_TRAINING_VIEW}"
        return {
            "tracking_uri": self._target.uri,
            "experiment_id": self._store.experiment,
            "parent_run_id": top.id,
            "page": page,
            "error": self._failed_upload,
        }

    def _sync_sweep(self, active: bool) -> Tracked:
        record, sweep = self._sweep.record, self._sweep.result(active=active)
        begun = [(self._sweep.run(run.id), run) for run in sweep.runs if any(map(_has_begun, run.members))]

        def moments(side: int) -> list[int]:
            return list(filter(None, (labels.times(folder, folder.seeds)[side] for folder, _ in begun)))

        tags: dict[str, Any] = {"rlx.sweep": record.uid, "rlx.sweep_dir": self._folder.location}
        parent = self._store.run(record.uid, record.spec["name"], tags, lambda: min(moments(0), default=None))
        for folder, run in begun:
            self._sync_run(folder, run, {"rlx.sweep": record.uid, "mlflow.parentRunId": parent.id}, active)

        statuses, ended = {run.status for run in sweep.runs}, all(run.ended for run in sweep.runs)
        status = "RUNNING" if active else "FAILED" if "failed" in statuses else "FINISHED" if ended else "KILLED"
        verdict = verdict_file(self._folder).read(or_spare=True)
        members = sum(len(run.members) for run in sweep.runs)
        version = f"{status} {members} {sweep.best and (sweep.best.id, sweep.best.score)} {verdict and verdict.inputs}"
        if parent.version != version:
            end = None if active else max(moments(1), default=None)
            tags |= {"rlx.runs": len(sweep.runs), "rlx.space": record.spec["space"]}
            tags |= labels.verdict_tags(verdict) if verdict else _best_tags(sweep)
            params = {key: record.spec[key] for key in ("metric", "mode", "search", "scheduler", "seed")}
            params["search_seed"] = params.pop("seed")
            self._store.log(parent, {}, params, tags)
            self._store.conclude(parent, status, version, end)
        return parent

    def _sync_run(self, folder: RunFolder, run: Run, place: dict[str, str], active: bool) -> Tracked:
        name, seeds = labels.run_name(run, in_sweep=bool(place)), folder.seeds
        tracked = self._store.run(folder.record.uid, name, place, lambda: labels.times(folder, seeds)[0])
        status, tags = _status(run.status, active), labels.run_tags(folder, run, name) | place
        version = f"{status} {digest([name, len(run.changes), [(m.status, m.steps) for m in run.members]])}"
        if tracked.version == version:
            return tracked
        curves = seed_curves(folder)
        for member in filter(_has_begun, run.members):
            self._sync_seed(folder, run, member, curves[member.seed], tags | {"mlflow.parentRunId": tracked.id}, active)
        del tags["rlx.setting"]  # so that a group holds the seeds alone
        tags |= {f"rlx.pbt.step_{change['step']}": change for change in run.changes}
        tags |= {"mlflow.runName": name, "rlx.status": run.status}
        named = named_curves(folder)
        if tracked.seeds not in (None, labels.as_text(seeds)) and run.ended:
            # It has gained seeds, so its means are sent again. MLflow shows the later of a step's two values.
            tracked.last_steps |= {name: -1 for name in named if not name.startswith(("seed_", "hp/"))}
        if tracked.seeds is None or run.ended:
            tags["rlx.seeds"] = tracked.seeds = labels.as_text(seeds)
        self._store.log(tracked, named, labels.parameters(folder), tags)
        self._finish(tracked, folder, run, seeds, status, version)
        return tracked

    def _sync_seed(
        self, folder: RunFolder, run: Run, member: Member, curves: Curves, tags: dict[str, Any], active: bool
    ) -> None:
        seed, status = member.seed, _status(member.status, active)
        name, uid = f"seed {seed} of {tags['rlx.setting']}", f"{folder.record.uid}s{seed}"
        tracked = self._store.run(uid, name, tags, lambda: labels.times(folder, [seed])[0])
        if tracked.version != (version := f"{status} {member.steps} {len(run.changes)} {name}"):
            own = {"mlflow.runName": name, "rlx.status": member.status, "rlx.reason": member.reason}
            tags = tags | {key: value for key, value in own.items() if value}
            self._store.log(tracked, curves, labels.parameters(folder, seed), tags)
            self._finish(tracked, folder, run, [seed], status, version)

    def _finish(
        self, tracked: Tracked, folder: RunFolder, run: Run, seeds: list[int], status: str, version: str
    ) -> None:
        problem = folder.record.problem
        if not tracked.has_dataset and problem.summary["transitions"]:
            source = json.dumps({"uri": run.dataset})
            profile = json.dumps({"num_rows": problem.summary["transitions"]})
            dataset = Dataset(labels.dataset_name(run)[-250:], problem.fingerprint, "local", source, None, profile)
            context = InputTag("mlflow.data.context", "training")
            self._store.client.log_inputs(tracked.id, [DatasetInput(dataset, [context])])
            tracked.has_dataset = True
        if status != "RUNNING" and not self._failed_upload:  # after one failure none is tried, since each may wait long
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    if write_policy(folder, seeds, Path(scratch), tracked.id):
                        self._store.client.log_artifacts(tracked.id, scratch, "policy")
            except Exception as error:
                self._failed_upload = f"the results are there, but a policy could not be uploaded: {error}"
        version += " without its policy" if self._failed_upload else ""  # so that the next sync tries again
        self._store.conclude(tracked, status, version, labels.times(folder, seeds)[1])


def _best_tags(sweep: Sweep) -> dict[str, Any]:
    return {"rlx.best_run": sweep.best.id, "rlx.best_score": sweep.best.score} if sweep.best else {}
