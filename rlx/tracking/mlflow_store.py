"""One experiment in MLflow, whose runs are found again by the tag `rlx.uid`."""

import contextlib
import functools
import getpass
import itertools
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import filelock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from rlx.runs.curves import Curves
from rlx.tracking.labels import as_text
from rlx.tracking.target import Target

_RATE_LIMIT_PAUSES = (1, 2, 4, 8, 15, 30)


class _PatientClient:
    """MLflow's client, which waits out a rate limit. Its own retries are off, since they wait for dead servers."""

    def __init__(self, uri: str) -> None:
        self._client = MlflowClient(uri)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._call, getattr(self._client, name))

    @staticmethod
    def _call(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        for pause in _RATE_LIMIT_PAUSES:
            try:
                return method(*arguments, **options)
            except Exception as error:
                if not re.search(r"\b429\b|REQUEST_LIMIT_EXCEEDED|RESOURCE_EXHAUSTED", str(error)):
                    raise
            time.sleep(pause)
        return method(*arguments, **options)


@dataclass
class Tracked:
    """What the store holds of one of its runs."""

    id: str
    version: str
    """The state of the folder that was last copied whole."""
    last_steps: dict[str, int | None] = field(default_factory=dict)
    """For each metric; None until the store has been asked."""
    params: frozenset[str] = frozenset()
    has_dataset: bool = False
    seeds: str | None = None
    """The seeds that its means are over."""


class Store:
    def __init__(self, target: Target, uri: str) -> None:
        """`uri` is the target's, as MLflow connects to it."""
        self._target, self._runs, self._created = target, dict[str, Tracked](), set[str]()
        if target.database:
            target.database.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{target.database}.lock"):  # two processes creating its tables would crash
                self._connect(uri, (target.database.parent / "mlflow-artifacts").as_uri())
        else:
            self._connect(uri, None)

    def _connect(self, uri: str, artifacts: str | None) -> None:
        self.client, name = _PatientClient(uri), self._target.experiment
        if not name and (given := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            self.experiment = self.client.get_experiment(given).experiment_id
            return
        name = name or "rlx"
        if uri.startswith("databricks") and not name.startswith("/"):  # there, a name is a workspace's path
            name = f"/Shared/{name}"
        found = self.client.get_experiment_by_name(name)
        kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens its view for language models
        self.experiment = found.experiment_id if found else self.client.create_experiment(name, artifacts, kind)

    def run(self, uid: str, name: str, tags: Mapping[str, Any], start: Callable[[], int | None]) -> Tracked:
        """The store's run for this uid, which is made if need be."""
        if uid not in self._runs:
            if not uid.isalnum():
                raise ValueError("a record in this folder is damaged")
            query, has_new_parent = f"tags.`rlx.uid` = '{uid}'", tags.get("mlflow.parentRunId") in self._created
            found = [] if has_new_parent else self.client.search_runs([self.experiment], query, max_results=1)
            run = found[0] if found else self._create(name, {"rlx.uid": uid, **tags}, start())
            self._created |= set() if found else {run.info.run_id}
            self._runs[uid] = Tracked(
                run.info.run_id,
                run.data.tags.get("rlx.synced", ""),
                dict.fromkeys(run.data.metrics),
                frozenset(run.data.params),
                bool(run.inputs and run.inputs.dataset_inputs),
                run.data.tags.get("rlx.seeds"),
            )
        return self._runs[uid]

    def _create(self, name: str, tags: dict[str, Any], start: int | None) -> Any:
        tags |= {"mlflow.source.name": self._target.source, "mlflow.source.type": "LOCAL"}
        with contextlib.suppress(OSError, KeyError):  # a container's user may have no name
            tags["mlflow.user"] = os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
        return self.client.create_run(self.experiment, start, {key: as_text(v) for key, v in tags.items()}, name)

    def log(self, run: Tracked, curves: Curves, params: Mapping[str, Any], tags: Mapping[str, Any]) -> None:
        """Send what is new. A parameter cannot change in MLflow, so it keeps its first value when a run resumes."""
        metrics = list(itertools.chain.from_iterable(self._new_points(run, name, curves) for name in curves))
        new = [Param(key, as_text(value)) for key, value in params.items() if key not in run.params]
        self.client.log_batch(run.id, metrics, new, [RunTag(key, as_text(value)) for key, value in tags.items()])
        run.params |= params.keys()

    def _new_points(self, run: Tracked, name: str, curves: Curves) -> list[Metric]:
        key = re.sub(r"[^\w./ -]", "_", name)
        if (last := run.last_steps.get(key, -1)) is None:
            last = max(metric.step for metric in self.client.get_metric_history(run.id, key))
        new = [Metric(key, p.value, int(p.time * 1000), p.step) for p in curves[name] if p.step > last]
        run.last_steps[key] = new[-1].step if new else last
        return new

    def conclude(self, run: Tracked, status: str, version: str, end: int | None) -> None:
        if status == "RUNNING":
            self.client.update_run(run.id, status)
        else:
            self.client.set_terminated(run.id, status, end)
        self.client.set_tag(run.id, "rlx.synced", version)
        run.version = version
