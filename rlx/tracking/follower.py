"""The process that keeps MLflow, TensorBoard and wandb up to date while a job trains.

It reads its orders from one line of standard input, and syncs until that input closes. That happens
however the job ends, so even a killed job leaves no run marked as running. Each attempt's outcome is
one line of JSON on standard output.
"""

import contextlib
import gc
import importlib
import json
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import filelock

from rlx.core.credentials import Address, redact
from rlx.core.records import digest, parse
from rlx.core.storage import Folder, open_folder
from rlx.core.storage.outages import expect_answers
from rlx.runs.destination import in_ray_job
from rlx.tracking.target import Target

_PAUSE_SECONDS = 10


@contextlib.contextmanager
def _without_torch() -> Iterator[None]:
    """tensorboardX imports torch if it can, which takes seconds."""
    hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if hidden:
            del sys.modules["torch"]


def _mirror(sink: str, folder: Folder, target: Target, uri: str) -> Any:
    if sink == "TensorBoard":
        with _without_torch():
            from rlx.tracking.tensorboard_mirror import TensorBoardMirror

        return TensorBoardMirror(folder)
    if sink == "wandb" and target.wandb:
        from rlx.tracking.wandb_mirror import WandbMirror

        return WandbMirror(folder, target.wandb)
    from rlx.tracking.mlflow_mirror import MlflowMirror

    return MlflowMirror(folder, target, uri)


def _sync(mirrors: dict[str, Any], folder: Folder, target: Target, uri: str, active: bool) -> dict[str, str | None]:
    """One sink's failure does not hold up the others. Its next attempt starts afresh."""
    outcome, errors = {}, []
    for sink in mirrors:
        try:
            mirrors[sink] = mirrors[sink] or _mirror(sink, folder, target, uri)
            outcome.update(mirrors[sink].sync(active=active))
            if partial := outcome.pop("error", None):
                errors.append(f"{sink}: {_without_secrets(partial, uri)[:200]}")
        except Exception as error:
            mirrors[sink] = None
            errors.append(f"{sink}: {_without_secrets(str(error), uri)[:200]}")
    return {**outcome, "error": "; ".join(errors) or None}


def _without_secrets(message: str, uri: str) -> str:
    """A library's error may quote a password anywhere, and a server's may echo it."""
    address = Address.parse(uri)
    secrets = [os.environ.get(f"MLFLOW_TRACKING_{name}", "") for name in ("PASSWORD", "TOKEN")]
    for secret in filter(None, [*secrets, address.password, address.secret_query[1:]]):
        message = message.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return redact(" ".join(message.split()))


def main() -> None:
    if in_ray_job() and hasattr(os, "fork") and os.fork():  # `ray job stop` kills every descendant of the job
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the job gets it too, and its end is what ends this process
    gc.set_threshold(100_000)  # most of a short run's tracking is imports, which make no garbage
    reports = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # whatever the libraries print stays out of the reports
    with contextlib.suppress(Exception):  # the first sync reports any failure
        importlib.import_module("mlflow.store.tracking.sqlalchemy_store")
    if not (line := sys.stdin.readline()):
        return
    orders = json.loads(line)
    if in_ray_job():
        os.chdir(Path.home())  # the job's working folder goes when the job does
    os.environ.update(orders["environment"])
    expect_answers(patience=2)  # the next sync tries again, and the last must not hold up Ctrl-C
    folder, target = open_folder(orders["folder"]), parse(Target, orders["target"])
    ended = threading.Event()

    def await_end() -> None:
        while os.read(0, 1):
            pass
        ended.set()

    threading.Thread(target=await_end, daemon=True).start()
    wanted = {"TensorBoard": target.tensorboard, "MLflow": True, "wandb": target.wandb}
    mirrors = {sink: None for sink, is_wanted in wanted.items() if is_wanted}
    # The follower of a killed job may still be at its last sync.
    with filelock.FileLock(Path(tempfile.gettempdir()) / f"rlx-{digest([Path.home(), folder.location])}.lock"):
        while True:
            active, started = orders["active"] and not ended.is_set(), time.monotonic()
            outcome = _sync(mirrors, folder, target, orders["uri"], active)
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps({**outcome, "last": not active}), file=reports, flush=True)
            if not active:
                return
            # A large sweep is synced less often, so that this process takes little from training.
            ended.wait(_PAUSE_SECONDS + min(60, 2 * (time.monotonic() - started)))


if __name__ == "__main__":
    main()
    gc.freeze()  # so that exiting does not walk MLflow's objects
