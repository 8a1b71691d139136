"""What MLflow shows of a run besides its curves: names, parameters, tags and times."""

import contextlib
import json
from pathlib import PurePath
from typing import Any

from rlx.config.tree import with_shorthands
from rlx.core.errors import Damaged
from rlx.runs.results import Run, params_text
from rlx.runs.run_folder import RunFolder
from rlx.runs.verdict import Verdict


def as_text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:5000]


def dataset_name(run: Run) -> str:
    return PurePath(run.dataset).name if PurePath(run.dataset).is_absolute() or "://" in run.dataset else run.dataset


def run_name(run: Run, *, in_sweep: bool) -> str:
    """Such as `iql on hopper.hdf5, expectile=0.7`. A run of its own ends with its folder's name."""
    folder = "/".join(run.run_dir.split("/")[-2:]) if run.id == "agent" else run.id  # D2C names every run so
    setting = params_text({key: value for key, value in run.params.items() if key != "data.path"})
    return ", ".join(filter(None, [f"{run.algorithm} on {dataset_name(run)}", setting if in_sweep else folder]))[:230]


def parameters(folder: RunFolder, seed: int | None = None) -> dict[str, Any]:
    """The settings that apply to the run or, with a seed, to that member. The seeds may grow, so they are a tag."""
    record = folder.record
    # A run of format 1 does not say which keys apply.
    keys = record.shown or [key for key, value in record.config.items() if value is not None]
    settings = {key: record.config[key] for key in keys if not key.startswith(("tracking.", "train.wandb."))}
    if seed is not None:
        place = folder.seeds.index(seed)
        settings |= {key: record.config[key][place] for key in record.varied if key in settings} | {"seed": seed}
    settings = {**with_shorthands(settings), **record.params, "data.fingerprint": record.problem.fingerprint}
    return {key: value for key, value in settings.items() if key != "train.seeds"}


def run_tags(folder: RunFolder, run: Run, name: str) -> dict[str, Any]:
    """The tags that a run shares with its seeds. `rlx.setting` is the one to group seeds by."""
    code = folder.record.code
    tags = {"rlx.version": code.rlx_version, "mlflow.source.git.commit": code.commit} if code else {}
    return {key: value for key, value in tags.items() if value} | {
        "rlx.run": run.id,
        "rlx.run_dir": run.run_dir,
        "rlx.setting": name,
        "data.fingerprint": folder.record.problem.fingerprint,
    }


def verdict_tags(verdict: Verdict) -> dict[str, Any]:
    best = verdict.recommended and verdict.candidate(verdict.recommended)
    return {
        "rlx.verdict": "likely_better" if best else "keep_baseline",
        "rlx.recommended": best.pick.name if best else "",
        "rlx.gain": best.gain if best else "",
        "rlx.gain_low": best.gain_low if best else "",
    }


def times(folder: RunFolder, seeds: list[int]) -> tuple[int | None, int | None]:
    """When these seeds began to train, and when they last logged anything, in milliseconds."""
    moments = []
    for member in map(folder.member, seeds):
        with contextlib.suppress(Damaged):
            moments += [member.manifest().started, *(row["time"] for row in member.history())]
    known = [int(moment * 1000) for moment in moments if moment]
    return min(known, default=None), max(known, default=None)
