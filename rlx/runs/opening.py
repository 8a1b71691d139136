"""Beginning a run in its folder or taking it up again, unless that would put old weights under new settings."""

import dataclasses
import uuid
from collections.abc import Sequence
from typing import Any

from rlx.algorithms import registry
from rlx.config.identity import differences, identity, varied_keys, with_seeds
from rlx.config.idle import shown_keys, without_idle
from rlx.config.loading import build_config
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, Damaged
from rlx.runs.code import Code, edited_modules, write_copies
from rlx.runs.problem import Problem
from rlx.runs.provenance import describe_code
from rlx.runs.run_folder import RECORD, RunFolder, RunRecord

_READING = tuple(f"data.{name}" for name in ("time_limit", "split_at_jumps", "action_shift", "trust_values", "staged"))
"""What these make of the data is compared, and not how they are set."""


def check_run(
    run: RunFolder,
    config: Config,
    problem: Problem,
    code: Code | None = None,
    remedy: str | None = None,
    *,
    named_for_settings: bool = False,
) -> RunRecord | None:
    """The record that this run goes on from. A folder with no checkpoint holds no work, so any run may replace it.

    A sweep's run folder is `named_for_settings`, so its weights are this run's even if its record is lost. It may
    gain seeds.
    """
    if {"sweep.json", "runs"} & set(run.folder.names()) and not run.record_file.exists():
        raise ConfigError(f"{run.folder} holds a sweep, or other runs. {remedy or 'Choose another --out.'}")
    try:
        record = run.record_file.read(or_spare=True)
    except Damaged:
        record = None
    try:
        if record:
            if named_for_settings and set(seeds := record.config["train.seeds"]) <= set(config.train.seeds):
                config = with_seeds(config, seeds)
            _refuse_changes(run, record, config, problem, code or describe_code(config, problem)[0], remedy)
        elif not named_for_settings:
            raise ConfigError(
                f"{run.folder} holds weights, but its {RECORD} is missing or damaged, so nothing says how they were "
                f"trained. {remedy or 'Restore that file, or choose another --out.'}"
            )
    except ConfigError:
        if run.has_checkpoints():
            raise
        return None
    return record


def _refuse_changes(
    run: RunFolder, record: RunRecord, config: Config, problem: Problem, code: Code, remedy: str | None
) -> None:
    if record.code and (edited := edited_modules(record.code, code)):
        raise ConfigError(
            f"{run.folder} was trained with other code: {', '.join(edited)} has been edited since. Undo the edit "
            f"(the run's own copies are in its folder code), or {(remedy or 'Choose another --out.').lower()}"
        )
    if changes := changed_settings(record, config, problem):
        grows = "An online run may gain experiences after its own. For any other change, choose another --out."
        usual = (
            grows if record.problem.experiences else "Choose another --out, and add --from to train on from this run."
        )
        remedy = remedy or usual
        raise ConfigError(f"{run.folder} holds a run with other settings: {'; '.join(changes)}. {remedy}")


def changed_settings(record: RunRecord, config: Config, problem: Problem) -> list[str]:
    """A phrase for each difference between a stored run and a new one that would change the result."""
    key = "model.model_name"
    if record.config[key] != config.model.model_name or registry.home_of(record.config[key]) is None:
        return differences({key: record.config[key]}, {key: config.model.model_name})

    def decisive(config: Config, problem: Problem) -> dict[str, Any]:
        units, settings = problem.units, identity(without_idle(config), problem.fingerprint)
        return {
            **{key: value for key, value in settings.items() if key not in _READING},
            "the actions' settings": units.spaces.action_levels or None,
            "the action bounds": (units.action_low, units.action_high),
            "the observations' names": tuple(name.casefold() for name in units.spaces.observation_names),
        }

    stored = build_config(base=record.config)
    old, new = decisive(stored, record.problem), decisive(config, problem)
    if record.problem.experiences and problem.experiences:
        new |= {key: old[key] for key in _free_online(stored, config, record, problem) if key in old}
    changes = differences(old, new)
    news = [text for text in problem.warnings if text not in record.problem.warnings and "So little data" not in text]
    read_anew = any(change.startswith(("the data's", "the actions'")) for change in changes)
    return changes + [f"the data is now read with this note: {text.rstrip('.')}" for text in news[:3] if read_anew]


def _free_online(old: Config, new: Config, record: RunRecord, problem: Problem) -> list[str]:
    """What an online run may change as it resumes: its number of environments, and experiences after its own."""
    free, count = ["online.num_envs", "train.total_train_steps"], len(record.problem.experiences)
    before, after = (
        [
            (stage.get("budget", side.online.budget), stage.get("train", True))
            for stage in side.online.experiences or [{}]
        ]
        for side in (old, new)
    )
    plans = [
        [dataclasses.replace(plan, task=plan.task or {}) for plan in side.experiences[:count]]
        for side in (record.problem, problem)
    ]
    # Format 1 kept nothing of a last experience for its plugins.
    can_grow = record.code or not {"ewc", "replay"} & set(old.online.plugins)
    if before == after[:count] and plans[0] == plans[1] and can_grow:
        free += ["online.experiences", "online.budget", "env.external.env_name", "env.external.env_kwargs"]
        free += ["env.external.task", *([] if problem.summary["transitions"] else ["the data's fingerprint"])]
        free += ["online.reset_buffer", "online.reset_optimizer"] if count == 1 else []
    return free


def open_run(
    run: RunFolder,
    config: Config,
    problem: Problem,
    params: dict[str, Any] | None = None,
    *,
    objects: Sequence[Any] = (),
    remedy: str | None = None,
    named_for_settings: bool = False,
) -> None:
    """Begin the run, or repair it and note the incidental settings with which it resumes. The caller holds its lock.

    `objects` are the strategy, plugins and task function that were passed from Python.
    """
    code, sources = describe_code(config, problem, objects)
    old = check_run(run, config, problem, code, remedy, named_for_settings=named_for_settings)
    trained = run.has_checkpoints()
    record = RunRecord(
        uid=uuid.uuid4().hex,
        config=config.flat(),
        params=params or {},
        problem=problem,
        code=code,
        shown=shown_keys(config),
        varied=varied_keys(config),
    )
    if old:
        record = dataclasses.replace(record, uid=old.uid)
    if old and trained:  # the units and the versions stay those that it began with
        kept = {name: getattr(old.problem, name) for name in ("units", "earlier_steps")}
        record = dataclasses.replace(
            record,
            problem=dataclasses.replace(problem, **kept),
            code=old.code
            and dataclasses.replace(
                code, rlx_version=old.code.rlx_version, rlx_commit=old.code.rlx_commit, commit=old.code.commit
            ),
        )
    for member in run.stored_members():
        if old or trained:
            member.repair()
        else:  # what an attempt left that trained nothing
            for name in member.folder.names():
                if "." in name:
                    member.folder.delete(name)
    if old and len(problem.experiences) > len(old.problem.experiences):
        for member in run.stored_members():
            member.reopen()
    if schedule := run.schedule_file.read(or_spare=True):
        run.set_schedule(schedule)
    if record.code:
        write_copies(run.folder, record.code, sources)
    run.write(record)
