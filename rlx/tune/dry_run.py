"""What a sweep would do, and cost, without starting Ray or writing to its folder."""

import dataclasses
import os
from typing import Any

from rlx.config.identity import stack_key, stacked
from rlx.config.sweep import SweepSpec
from rlx.core.cpu import cores
from rlx.jobs.costs import PROCESS_BYTES, Cost
from rlx.runs.destination import out_folder
from rlx.runs.sweep_folder import SweepFolder
from rlx.tracking.target import choose_target
from rlx.tune.opening import check_resume, pack, runs_to_open
from rlx.tune.plan import Planner, with_resources
from rlx.tune.sizing import suggest_members

_MEASURED_KINDS = 12
"""Past this many, a stack is taken to cost what another of its algorithm and size did."""
_START_SECONDS = 20
"""For Ray and the first trials. Later trials reuse their actors."""


def dry_run(spec: SweepSpec, out: str | os.PathLike[str] | None) -> dict[str, Any]:
    """Updates and rollouts are timed on this machine. Under Optuna, random settings stand in for its proposals."""
    sweep, planner = SweepFolder(out_folder(out, spec.name)), Planner(spec)
    runs = planner.runs(sweep)
    choose_target(runs[0].config, sweep.folder)
    check_resume(sweep, spec, runs_to_open(sweep, planner, runs))

    by_id, costs, trials = {run.id: run for run in runs}, dict[tuple[str, int, str], Cost](), list[dict[str, Any]]()
    phases: set[str] = set()
    for stack in pack(runs, spec.members_per_trial):
        first = by_id[stack[0][0]]
        config = with_resources(stacked([(by_id[run_id].config, seed) for run_id, seed in stack]), spec.resources)
        cost_key = (config.model.model_name, len(stack), stack_key(config))
        job = dataclasses.replace(first.job, config=config)
        like = [cost for known, cost in costs.items() if known[:2] == cost_key[:2]]
        if cost_key not in costs and (len(costs) < _MEASURED_KINDS or not like):
            costs[cost_key] = job.measure()
        cost = costs.get(cost_key) or like[-1]
        seconds = config.train.total_train_steps * cost.update_seconds + job.evaluation_count * cost.evaluation_seconds
        new_phases = sum(taken for name, taken in cost.phase_seconds.items() if name not in phases)
        seconds += cost.estimate_seconds + new_phases
        phases.update(cost.phase_seconds)
        trials.append({"members": stack, "seconds": seconds, "memory_bytes": cost.memory_bytes})

    at_once = max(1, min(len(trials), int(cores() / spec.resources.cpu)))
    times = [trial["seconds"] for trial in trials]
    datasets = {run.problem.fingerprint: planner.dataset(run.config) for run in runs if run.config.data.path}
    dataset_bytes = sum(dataset.nbytes for dataset in datasets.values())
    member_bytes = max(1, *((trial["memory_bytes"] - PROCESS_BYTES) / len(trial["members"]) for trial in trials))
    return {
        "runs": [{"id": run.id, "params": run.params, "seeds": run.config.train.seeds} for run in runs],
        "trials": trials,
        "estimate": {
            "trial_seconds": sum(times),
            "trials_at_once": at_once,
            "seconds": _START_SECONDS + max(sum(times) / at_once, *times),
            "memory_bytes": max(trial["memory_bytes"] for trial in trials),
            "dataset_bytes": dataset_bytes,
            "members_per_trial": suggest_members(spec, runs, member_bytes, dataset_bytes),
        },
    }
