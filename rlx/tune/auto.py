"""`rlx auto`: inspect a log, sweep the ladders on it, judge them, and write the report."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from rlx.config.files import dotted, parsed
from rlx.config.identity import is_incidental
from rlx.config.loading import build_config
from rlx.config.sweep import SweepSpec, read_sweep
from rlx.core.errors import ConfigError, RlxError
from rlx.core.records import digest
from rlx.core.spaces import refuse_images
from rlx.core.storage import Folder
from rlx.core.wording import counted
from rlx.data.dataset import Dataset
from rlx.jobs.data_checks import announce_data, check_data_and_env
from rlx.jobs.resolving import Inputs
from rlx.report.verdict_page import write_report
from rlx.runs.destination import out_folder
from rlx.runs.run_folder import RunFolder
from rlx.runs.sweep_folder import SweepFolder
from rlx.runs.verdict import verdict_file
from rlx.tracking.tracker import sync_folder
from rlx.tune.ladders import Effort, ladders
from rlx.tune.sweeping import complaint, run_sweep
from rlx.verdicts.judging import judge, too_short, verdict_without_candidates
from rlx.verdicts.memory import choose_memory
from rlx.verdicts.telling import verdict_json

log = logging.getLogger("rlx")
_MEMORY = ("data.history", "data.previous_actions")


def auto(inputs: Inputs, effort: Effort, out: str | os.PathLike[str] | None) -> dict[str, Any]:
    if effort not in get_args(Effort):
        raise ConfigError(f"The effort must be one of {', '.join(get_args(Effort))}, but is {effort!r}.")
    typed = {key: value for layer in inputs.layers for key, value in dotted(layer)}
    config = build_config(
        {key: value for key, value in typed.items() if key.startswith(("data.", "env.", "eval.", "imports"))}
    )
    dataset = inputs.open(config)
    refuse_images(dataset.spaces, "rlx auto", "Use rlx train or a sweep, or set data.images=none.")
    problem, name = check_data_and_env(config, dataset), config.data.path or "arrays"
    if dataset.rewards is None:
        raise ConfigError("The log has no rewards, so nothing says what is better. Set data.reward or data.reward_fn.")
    changed = digest(
        [effort, dataset.fingerprint, {key: parsed(value) for key, value in typed.items() if not is_incidental(key)}]
    )
    home = out_folder(out, f"auto-{Path(name).stem}-{changed[:8]}")

    mlflow = None
    is_new = not (SweepFolder(home).exists() or RunFolder(home).record_file.exists())
    if is_new and problem.rollouts_off and (reason := too_short(dataset)):
        announce_data(config, problem)
        verdict = verdict_without_candidates(name, dataset, config.data.max_cost_rate, reason)
        with home.lock():
            verdict_file(home).write(verdict)
    else:
        sweep = run_sweep(plan_sweep(dataset, typed, effort, home), home.location, inputs)
        if trouble := complaint(sweep):
            reasons = dict.fromkeys(member.reason for run in sweep.runs for member in run.members if member.reason)
            raise RlxError(" ".join([trouble, *reasons]))
        log.info(f"Judging {counted(sum(len(run.members) for run in sweep.runs), 'candidate')}.")
        verdict, mlflow = judge([home], {}, dataset), sweep.mlflow
        if mlflow["tracking_uri"]:
            tracking = {key: value for key, value in typed.items() if key.startswith(("tracking.", "train.wandb."))}
            _, mlflow = sync_folder(SweepFolder(home), tracking)
    return {**verdict_json(verdict, home), "report": write_report(home, verdict), "mlflow": mlflow}


def plan_sweep(dataset: Dataset, typed: Mapping[str, Any], effort: Effort, home: Folder) -> SweepSpec:
    """The ladders under the user's own keys, with the history that the log needs."""
    keys = {key: value for key, value in typed.items() if key != "model.model_name"}
    content = ladders(dataset, effort, parsed(typed.get("model.model_name")))
    content["config"] |= _memory(dataset, typed, SweepFolder(home))
    return read_sweep(content, keys)


def _memory(dataset: Dataset, typed: Mapping[str, Any], sweep: SweepFolder) -> dict[str, Any]:
    """A sweep that resumes keeps its choice, which another processor's rounding might change."""
    if all(key in typed for key in _MEMORY):
        return {}
    record = sweep.record_file.read(or_spare=True)
    if record and any(sweep.run(run_id).has_checkpoints() for run_id in record.runs):
        return {key: record.spec["config"][key] for key in _MEMORY if key in record.spec["config"]}
    memory = choose_memory(dataset)
    if "data.history" not in typed:
        log.info(
            f"The policies will see {counted(memory.history, 'step')} of readings"
            f"{' and actions' * memory.previous_actions}."
        )
    return dict(zip(_MEMORY, memory, strict=True))
