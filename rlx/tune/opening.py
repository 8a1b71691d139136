"""Beginning a sweep in its folder or taking it up again, and cutting its runs into stacks."""

import dataclasses
import json
import uuid
from collections import defaultdict
from typing import Any

from rlx.config.files import parsed
from rlx.config.identity import differences, identity, is_incidental, stack_key
from rlx.config.sweep import SweepSpec
from rlx.core.errors import ConfigError
from rlx.core.records import digest, without_password
from rlx.jobs import can_stack
from rlx.training.destination import slug
from rlx.training.run_folder import RECORD as RUN_RECORD
from rlx.training.sweep_folder import Stack, SweepFolder, SweepRecord
from rlx.tune.plan import PlannedRun, Planner


def default_name(spec: SweepSpec, file: SweepSpec) -> str:
    """The sweep's name, and a mark of any overrides that change its results."""
    changed = {
        key: parsed(value)
        for key, value in spec.config.items()
        if value != file.config.get(key) and (key == "data.path" or not is_incidental(key))
    }
    return slug(spec.name) + (f"-{digest(changed)[:8]}" if changed else "")


def runs_to_open(sweep: SweepFolder, planner: Planner, planned: list[PlannedRun]) -> list[PlannedRun]:
    """Those planned or, under Optuna, those that it has proposed so far."""
    if planner.spec.search != "optuna":
        return planned
    return [planner.run(sweep.run(run_id).record.params) for run_id in (sweep.record.runs if sweep.exists() else ())]


def open_sweep(sweep: SweepFolder, spec: SweepSpec, runs: list[PlannedRun]) -> None:
    check_resume(sweep, spec, runs)
    record = sweep.record if sweep.exists() else SweepRecord(uid=uuid.uuid4().hex, spec={})
    for run in runs:
        sweep.run(run.id).open(run.config, run.problem, run.params)
    by_id = {run.id: run for run in runs}
    ids = tuple(dict.fromkeys([*record.runs, *by_id]))
    stacks = _stacks(sweep, record.stacks, [by_id[run_id] for run_id in ids], spec.members_per_trial)
    sweep.write(dataclasses.replace(record, spec=_stored(spec), runs=ids, stacks=stacks))


def _stored(spec: SweepSpec) -> dict[str, Any]:
    config = {key: parsed(value) for key, value in spec.config.items()}
    if config.get("tracking.uri"):
        config["tracking.uri"] = without_password(str(config["tracking.uri"]))
    plain = {**dataclasses.asdict(dataclasses.replace(spec, config={})), "config": config}
    return json.loads(json.dumps(plain, default=str))


def _decisive(spec: dict[str, Any]) -> dict[str, Any]:
    """What steers the search. Optuna and PBT go on drawing from the space, so for them that does too."""
    decisive = {key: spec[key] for key in ("seed", "scheduler", "metric", "mode")}
    decisive["search"] = "optuna" if spec["search"] == "optuna" else "random"
    if spec["search"] == "optuna" or (spec["scheduler"] or {}).get("type") == "pbt":
        decisive.update({f"space.{key}": way for key, way in spec["space"].items() if way["kind"] != "grid"})
    return decisive


def check_resume(sweep: SweepFolder, spec: SweepSpec, runs: list[PlannedRun]) -> None:
    """A sweep may gain runs, but may not lose or change any."""
    if sweep.folder.read(RUN_RECORD) is not None:
        raise ConfigError(f"{sweep.folder} holds a single run. Choose another --out.")
    if not sweep.exists():
        return
    record, ids = sweep.record, {run.id for run in runs}
    changes = differences(_decisive(record.spec), _decisive(_stored(spec)))
    lost = [run_id for run_id in record.runs if run_id not in ids]
    if lost and not changes:
        folder = sweep.run(lost[0])
        old = identity(folder.config(), folder.record.problem.fingerprint)
        changes = min((differences(old, identity(run.config, run.problem.fingerprint)) for run in runs), key=len)
        changes[0] = f"its run {lost[0]} is no longer in it: {changes[0]}"
    if changes:
        raise ConfigError(
            f"{sweep.folder} holds a sweep with other settings: {'; '.join(changes)}. "
            "A sweep may gain samples or grid values; for any other change, choose another --out."
        )


def _stacks(
    sweep: SweepFolder, earlier: tuple[Stack, ...], runs: list[PlannedRun], size: int | None
) -> tuple[Stack, ...]:
    """Members that have begun stay together, unless trials are now to be smaller. The rest are packed anew."""
    begun = [
        stack for stack in earlier if any(sweep.run(run).member(seed).manifest().checkpoints for run, seed in stack)
    ]
    taken = {member for stack in begun for member in stack}
    return (*(part for stack in begun for part in _cut(stack, size)), *pack(runs, size, taken))


def pack(runs: list[PlannedRun], size: int | None, taken: set[tuple[str, int]] | None = None) -> list[Stack]:
    """Stacks of at most `size` members. Runs share one only if they differ in nothing but per-member scalars."""
    by_kind: dict[str, list[Stack]] = defaultdict(list)
    stacks: list[Stack] = []
    for run in runs:
        members = tuple((run.id, seed) for seed in run.config.train.seeds if (run.id, seed) not in (taken or ()))
        like = by_kind[stack_key(run.config)]
        for part in _cut(members, size if can_stack(run.config) else 1):
            if size and can_stack(run.config) and like and len(like[-1]) + len(part) <= size:
                like[-1] += part
            else:
                like.append(part)
    for like in by_kind.values():
        stacks += like
    return stacks


def _cut(members: Stack, size: int | None) -> list[Stack]:
    size = size or len(members) or 1
    return [members[start : start + size] for start in range(0, len(members), size)]
