"""Tracking from the job's side. MLflow runs in another process, so it can neither block nor kill training."""

import dataclasses
import json
import logging
import os
import threading
from collections.abc import Mapping
from typing import Any, Self

from rlx.config.files import dotted
from rlx.config.loading import build_config
from rlx.core import credentials
from rlx.core.errors import ConfigError, UserError
from rlx.core.storage import Folder
from rlx.runs.sweep_folder import SweepFolder
from rlx.tracking.launching import follower_process
from rlx.tracking.target import Target, choose_target, stored_tracking

log = logging.getLogger("rlx")


class Tracker:
    """A context. Leaving it waits for the last sync, after which `outcome` says where the results are."""

    def __init__(self, folder: Folder, target: Target | None, *, active: bool = True) -> None:
        """If not `active`, the caller is not training, and there is one sync."""
        self._folder, self._target, self._active = folder, target, active
        self._warned = self._complete = False
        self.outcome: dict[str, str | None] = {
            "tracking_uri": target.uri if target else None,
            "experiment_id": None,
            "parent_run_id": None,
            "page": None,
            "error": None,
        }

    def __enter__(self) -> Self:
        if self._target is None:
            return self
        uri, login = _connection(credentials.held(self._target.uri))
        self._process = follower_process()
        assert self._process.stdin
        orders = {
            "folder": self._folder.location,
            "target": dataclasses.asdict(self._target),
            "uri": uri,
            "environment": {**os.environ, **login},
            "active": self._active,
        }
        print(json.dumps(orders), file=self._process.stdin, flush=True)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        return self

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as reports:
            for line in reports:
                report = json.loads(line)
                self._complete = report.pop("last")
                self.outcome.update(report)
                if self.outcome["error"] and self._active and not self._warned:
                    self._warned = True
                    log.warning(f"Tracking is behind, and training goes on. {self.outcome['error']}")

    def __exit__(self, *_: object) -> None:
        if self._target is None:
            return
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()
        self._listener.join()
        if not self._complete:
            self.outcome["error"] = "the tracking process ended early"


def _connection(address: credentials.Address) -> tuple[str, dict[str, str]]:
    """The URI that MLflow connects to, and the variables that it logs in with."""
    if not address.scheme.startswith("http"):
        return address.whole, {}
    if address.password and not address.user:  # MLflow would prefer a user and a password from the environment
        login = {"TOKEN": address.password, "USERNAME": "", "PASSWORD": ""}
    else:
        login = {name: value for name, value in (("USERNAME", address.user), ("PASSWORD", address.password)) if value}
    return address.without_login, {f"MLFLOW_TRACKING_{name}": value for name, value in login.items()}


def sync_folder(home: SweepFolder, keys: Mapping[str, Any]) -> tuple[int, dict[str, str | None]]:
    """The number of runs in the folder, and the tracker's outcome."""
    if others := [key for key in keys if not key.startswith(("tracking", "train.wandb"))]:
        raise ConfigError(f"rlx sync takes only the keys under tracking and train.wandb, not {others[0]}.")
    runs = home.runs(active=False)
    if home.folder.locked() or not runs:
        raise UserError(f"The job in {home.folder} is still running, or has no run yet. It syncs by itself as it goes.")
    stored = stored_tracking(runs[0][0].record.config, dict(dotted(keys)))
    target = choose_target(build_config(keys, base=stored), home.folder)
    target = target and dataclasses.replace(target, source="rlx")  # what trained it is not known here
    with Tracker(home.folder, target, active=False) as tracker:
        pass
    return len(runs), tracker.outcome
