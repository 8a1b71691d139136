"""Bringing MLflow up to date with a folder. Doing it twice changes nothing."""

import dataclasses
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import filelock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from rlx.config.tree import with_shorthands
from rlx.core.records import encode
from rlx.core.storage import Folder, LocalFolder
from rlx.runs.code import Code, read_copies, write_copies
from rlx.runs.curves import named_curves
from rlx.runs.results import Run, Sweep
from rlx.runs.run_folder import FORMAT, RECORD, RunFolder
from rlx.runs.sweep_folder import SweepFolder
from rlx.runs.verdict import Verdict, verdict_file
from rlx.tracking.target import Target

_STATUS = {
    "pending": "SCHEDULED", "running": "RUNNING", "finished": "FINISHED",
    "stopped": "KILLED", "diverged": "FAILED", "failed": "FAILED",
}  # fmt: skip


class MlflowMirror:
    """Runs are found again by the tag `rlx.uid`. After a failure, make a new mirror: it asks the store afresh."""

    def __init__(self, folder: Folder, target: Target, uri: str) -> None:
        """`uri` is the target's, as MLflow connects to it."""
        self._folder, self._sweep, self._target, self._uri = folder, SweepFolder(folder), target, uri
        if target.database:
            target.database.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{target.database}.lock"):  # two processes creating its tables would crash
                self._connect((target.database.parent / "mlflow-artifacts").as_uri())
        else:
            self._connect(None)
        self._failed_upload: str | None = None
        self._ids: dict[str, str] = {}
        self._versions: dict[str, str] = {}
        self._last_steps: dict[str, dict[str, int]] = {}

    def _connect(self, artifacts: str | None) -> None:
        self._client = MlflowClient(self._uri)
        found = self._client.get_experiment_by_name(self._target.experiment)
        self._experiment = (
            found.experiment_id if found else self._client.create_experiment(self._target.experiment, artifacts)
        )

    def sync(self, *, active: bool) -> dict[str, str | None]:
        """`active` says that training goes on. If it does not, no run is left running."""
        sweep, self._failed_upload = self._sweep, None
        if not sweep.exists():
            run = RunFolder(self._folder)
            top = self._sync_run(run, run.result(active=active), None, active)
        else:
            record = sweep.record
            top = self._find(record.uid, record.spec["name"], {"rlx.sweep_dir": self._folder.location})
            result = sweep.result(active=active)
            for child in result.runs:
                self._sync_run(sweep.run(child.id), child, top, active)
            self._sync_parent(top, result, record.spec, active)
        return {
            "tracking_uri": self._target.uri,
            "experiment_id": self._experiment,
            "parent_run_id": top,
            "error": self._failed_upload,
        }

    def _find(self, uid: str, name: str, tags: dict[str, str]) -> str:
        if uid not in self._ids:
            if not uid.isalnum():
                raise ValueError(f"{self._folder} has a damaged record")
            found = self._client.search_runs([self._experiment], f"tags.`rlx.uid` = '{uid}'", max_results=1)
            run = (
                found[0]
                if found
                else self._client.create_run(self._experiment, tags={"rlx.uid": uid, **tags}, run_name=name)
            )
            self._ids[uid] = run.info.run_id
            self._versions[run.info.run_id] = run.data.tags.get("rlx.synced", "")
            self._last_steps[run.info.run_id] = dict.fromkeys(run.data.metrics, -1)
        return self._ids[uid]

    def _sync_run(self, folder: RunFolder, run: Run, parent: str | None, active: bool) -> str:
        record = folder.record
        tags = {"rlx.run_dir": run.run_dir, **({"mlflow.parentRunId": parent} if parent else {})}
        run_id = self._find(record.uid, run.id, tags)
        status = "KILLED" if run.status == "pending" and not active else _STATUS[run.status]
        version = f"{status} {sum(member.steps for member in run.members)} {len(run.changes)}"
        if self._versions[run_id] == version:
            return run_id

        # MLflow's parameters cannot change, so those that may change on resuming keep their first values.
        known = self._client.get_run(run_id).data.params
        params = {
            **with_shorthands(record.config),
            **record.params,
            "data.fingerprint": record.problem.fingerprint,
        }
        changes = [RunTag(f"rlx.pbt.step_{change['step']}", _text(change)) for change in run.changes]
        self._client.log_batch(
            run_id,
            metrics=self._new_metrics(run_id, folder),
            params=[Param(k, _text(v)) for k, v in params.items() if k not in known and not k.startswith("tracking.")],
            tags=[
                RunTag("rlx.status", run.status),
                RunTag("data.fingerprint", record.problem.fingerprint),
                *changes,
                *_code_tags(record.code),
            ],
        )
        if status not in ("RUNNING", "SCHEDULED") and not self._uploaded(run_id, folder):
            version += " without its policy"  # so that the next sync tries again
        self._conclude(run_id, status, version)
        return run_id

    def _uploaded(self, run_id: str, folder: RunFolder) -> bool:
        """After one failure no other upload is tried in that sync, since each may wait for long."""
        try:
            if not self._failed_upload:
                self._log_policy(run_id, folder)
        except Exception as error:
            self._failed_upload = f"the results are there, but a policy could not be uploaded: {error}"
        return not self._failed_upload

    def _new_metrics(self, run_id: str, folder: RunFolder) -> list[Metric]:
        last, metrics = self._last_steps[run_id], []
        for name, points in named_curves(folder).items():
            key = re.sub(r"[^\w./ -]", "_", name)
            if last.get(key) == -1:  # in the store from before
                last[key] = max(metric.step for metric in self._client.get_metric_history(run_id, key))
            new = [point for point in points if point.step > last.get(key, -1)]
            metrics += [Metric(key, point.value, int(point.time * 1000), point.step) for point in new]
            if new:
                last[key] = new[-1].step
        return metrics

    def _log_policy(self, run_id: str, run: RunFolder) -> None:
        """The artifact `policy` is a run folder with each seed's last checkpoint, which `load_policy` opens."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = LocalFolder(scratch)
            record = dataclasses.replace(run.record, config=run.latest_settings())  # without what format 1 leaked
            copy.write(RECORD, encode(record, FORMAT))
            if record.code:
                write_copies(copy, record.code, read_copies(run.folder, record.code))
            readable = [member.seed for member in run.result().members if member.steps]
            for seed in run.seeds:
                member = run.member(seed)
                for saved in member.manifest().checkpoints[-1:] if seed in readable else ():
                    for name in (saved.file, "metrics.jsonl", "manifest.json"):
                        RunFolder(copy).member(seed).folder.write(name, member.folder.read(name) or b"")
            if any(Path(scratch).glob("*/*.safetensors")):
                self._client.log_artifacts(run_id, scratch, "policy")

    def _sync_parent(self, run_id: str, sweep: Sweep, spec: dict[str, Any], active: bool) -> None:
        statuses = {run.status for run in sweep.runs}
        unfinished = not all(run.ended for run in sweep.runs)
        status = "RUNNING" if active else "FAILED" if "failed" in statuses else "KILLED" if unfinished else "FINISHED"
        verdict = verdict_file(self._folder).read(or_spare=True)
        version = f"{status} {len(sweep.runs)} {sweep.best and sweep.best.id}" + (
            f" {verdict.inputs}" if verdict else ""
        )
        if self._versions[run_id] == version:
            return
        known = self._client.get_run(run_id).data.params
        fixed = {key: spec[key] for key in ("metric", "mode", "search", "scheduler", "seed") if key not in known}
        tags = {"rlx.runs": len(sweep.runs), "rlx.space": spec["space"]}
        if verdict:
            tags.update(_verdict_tags(verdict))
        elif sweep.best:
            tags.update({"rlx.best_run": sweep.best.id, "rlx.best_score": sweep.best.score})
        self._client.log_batch(
            run_id,
            params=[Param(key, _text(value)) for key, value in fixed.items()],
            tags=[RunTag(key, _text(value)) for key, value in tags.items()],
        )
        self._conclude(run_id, status, version)

    def _conclude(self, run_id: str, status: str, version: str) -> None:
        if status in ("RUNNING", "SCHEDULED"):
            self._client.update_run(run_id, status)
        else:
            self._client.set_terminated(run_id, status)
        self._client.set_tag(run_id, "rlx.synced", version)
        self._versions[run_id] = version


def _verdict_tags(verdict: Verdict) -> dict[str, Any]:
    best = verdict.recommended and verdict.candidate(verdict.recommended)
    return {
        "rlx.verdict": "likely_better" if best else "keep_baseline",
        "rlx.recommended": best.pick.name if best else "",
        "rlx.gain": best.gain if best else "",
        "rlx.gain_low": best.gain_low if best else "",
    }


def _code_tags(code: Code | None) -> list[RunTag]:
    tags = {"rlx.version": code.rlx_version, "mlflow.source.git.commit": code.commit} if code else {}
    return [RunTag(name, value) for name, value in tags.items() if value]


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:5000]
