"""Beginning a sweep in its folder or taking it up again, and cutting its runs into stacks."""

import contextlib
import dataclasses
import json
import uuid
from collections import defaultdict
from typing import Any

from rlx.config.files import parsed
from rlx.config.identity import differences, is_incidental, stack_key
from rlx.config.sweep import SweepSpec
from rlx.core.errors import ConfigError, UserError
from rlx.core.records import digest
from rlx.runs.destination import slug
from rlx.runs.opening import changed_settings, check_run, open_run
from rlx.runs.run_folder import RunFolder
from rlx.runs.sweep_folder import Proposal, Stack, SweepFolder, SweepRecord
from rlx.tune.plan import PlannedRun, Planner


def default_folder(spec: SweepSpec, file: SweepSpec) -> str:
    """A folder named for the sweep, with a hash of any overrides that change its results."""
    changed = {
        key: parsed(value)
        for key, value in spec.config.items()
        if value != file.config.get(key) and (key == "data.path" or not is_incidental(key))
    }
    return f"runs/{slug(spec.name)}" + (f"-{digest(changed)[:8]}" if changed else "")


def runs_to_open(sweep: SweepFolder, planner: Planner, planned: list[PlannedRun]) -> list[PlannedRun]:
    """The planned runs or, under Optuna, the runs that it has proposed so far."""
    if planner.spec.search != "optuna":
        return planned
    record = sweep.record_file.read(or_spare=True)
    if record and record.spec["search"] != "optuna":
        return planned  # `check_resume` will say that the search differs
    proposed = {proposal.run: proposal for proposal in reversed(record.proposals)} if record else {}
    return [
        dataclasses.replace(planner.run(_params_of(sweep, planner, proposed[run_id])), id=run_id)
        for run_id in (record.runs if record else ())
    ]


def _params_of(sweep: SweepFolder, planner: Planner, proposal: Proposal) -> dict[str, Any]:
    """A proposed run's stored params, or what its proposal comes to if its folder is gone."""
    if record := sweep.run(proposal.run).record_file.read(or_spare=True):
        return record.params
    return planner.proposed(proposal.place, proposal.drawn)


def open_sweep(sweep: SweepFolder, spec: SweepSpec, runs: list[PlannedRun]) -> None:
    record = check_resume(sweep, spec, runs) or SweepRecord(uid=uuid.uuid4().hex, spec=_stored(spec))
    if _gaining_seeds(sweep, runs):
        sweep.forget_choice()
    for run in runs:
        open_run(sweep.run(run.id), run.config, run.problem, run.params, named_for_settings=True)
    by_id = {run.id: run for run in runs}
    ids = tuple(dict.fromkeys([*(run_id for run_id in record.runs if run_id in by_id), *by_id]))
    kept = tuple(filter(None, (tuple(member for member in stack if member[0] in by_id) for stack in record.stacks)))
    stacks = _stacks(sweep, kept, [by_id[run_id] for run_id in ids], spec.members_per_trial)
    sweep.write(dataclasses.replace(record, spec=_stored(spec), runs=ids, stacks=stacks))


def _gaining_seeds(sweep: SweepFolder, runs: list[PlannedRun]) -> list[PlannedRun]:
    """The runs that have trained with fewer seeds than they now have."""

    def gains(run: PlannedRun, folder: RunFolder) -> bool:
        with contextlib.suppress(UserError):  # it is new, or damaged
            return set(folder.seeds) < set(run.config.train.seeds) and folder.has_checkpoints()
        return False

    return [run for run in runs if gains(run, sweep.run(run.id))]


def _stored(spec: SweepSpec) -> dict[str, Any]:
    config = {key: parsed(value) for key, value in spec.config.items()}
    plain = {**dataclasses.asdict(dataclasses.replace(spec, config={})), "config": config}
    return json.loads(json.dumps(plain, default=str))


def _decisive(spec: dict[str, Any]) -> dict[str, Any]:
    """What steers the search. Optuna and PBT go on drawing from the space, so for them that does too."""
    decisive = {key: spec[key] for key in ("seed", "scheduler", "metric", "mode")}
    decisive["search"] = "optuna" if spec["search"] == "optuna" else "random"  # format 1 also stored "grid"
    if spec["search"] == "optuna" or (spec["scheduler"] or {}).get("type") == "pbt":
        decisive.update({f"space.{key}": way for key, way in spec["space"].items() if way["kind"] != "grid"})
    return decisive


def check_resume(sweep: SweepFolder, spec: SweepSpec, runs: list[PlannedRun]) -> SweepRecord | None:
    """The record that the sweep goes on from. It may gain runs and seeds, but not change or lose any with weights."""
    if RunFolder(sweep.folder).record_file.exists():
        raise ConfigError(f"{sweep.folder} holds a single run. Choose another --out.")
    record, ids = sweep.record_file.read(or_spare=True), {run.id for run in runs}
    if record is None or not any(sweep.run(run_id).has_checkpoints() for run_id in record.runs):
        return record if record and not differences(record.spec, _stored(spec)) else None
    changes = differences(_decisive(record.spec), _decisive(_stored(spec)))
    lost = [run_id for run_id in record.runs if run_id not in ids and sweep.run(run_id).has_checkpoints()]
    if lost and not changes:
        nearest = min((changed_settings(sweep.run(lost[0]).record, run.config, run.problem) for run in runs), key=len)
        changes = [f"its run {lost[0]} is no longer in it: {'; '.join(nearest)}"]
    if spec.scheduler and not changes and _gaining_seeds(sweep, runs):
        raise ConfigError(
            f"{sweep.folder} cannot gain seeds, since its scheduler made its choices with the earlier ones. "
            "Train the settings that it chose in a sweep with no scheduler, under another --out."
        )
    if changes:
        raise ConfigError(
            f"{sweep.folder} holds a sweep with other settings: {'; '.join(changes)}. "
            "A sweep may gain seeds, samples or grid values; for any other change, choose another --out."
        )
    for run in runs:
        check_run(sweep.run(run.id), run.config, run.problem, remedy="Choose another --out.", named_for_settings=True)
    return record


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
    for run in runs:
        members = tuple((run.id, seed) for seed in run.config.train.seeds if (run.id, seed) not in (taken or ()))
        like = by_kind[stack_key(run.config)]
        for part in _cut(members, size if run.job.can_stack else 1):
            if size and run.job.can_stack and like and len(like[-1]) + len(part) <= size:
                like[-1] += part
            else:
                like.append(part)
    return [stack for like in by_kind.values() for stack in like]


def _cut(members: Stack, size: int | None) -> list[Stack]:
    size = size or len(members) or 1
    return [members[start : start + size] for start in range(0, len(members), size)]
