"""Scoring a saved run again, in all that its last evaluation was in."""

import dataclasses
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlx.core.errors import UserError
from rlx.envs.making import EnvPlan
from rlx.training import saved
from rlx.training.run_folder import RunFolder


def evaluate(run: RunFolder, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """An episode's return is its mean over the experiences and the last tasks, unless the overrides name their own."""
    problem = run.record.problem
    varies = len(problem.experiences) > 1 or run.record.config.get("online.tasks")
    if not varies or any(key.startswith("env.") for key in overrides):
        return saved.evaluate(run, overrides)
    results = [
        saved.evaluate(_in(run, plan, task), overrides) for plan in problem.experiences for task in _last_tasks(run)
    ]
    members = []
    for each in zip(*(result["members"] for result in results), strict=True):
        sound = all(member["value"] is not None for member in each)
        returns = np.mean([member["returns"] for member in each], axis=0).tolist() if sound else []
        scores = [member["normalized_score"] for member in each]
        members.append({
            "seed": each[0]["seed"],
            "value": statistics.fmean(returns) if sound else None,
            "normalized_score": statistics.fmean(scores) if problem.reference_scores and None not in scores else None,
            "returns": returns,
        })  # fmt: skip
    names = ", ".join(dict.fromkeys(result["env"] for result in results))
    over = f", averaged over {len(results)} tasks" if len(results) > 1 else ", at its last task"
    return {**results[0], "env": names + over, "members": members}


def _last_tasks(run: RunFolder) -> list[dict[str, float]]:
    tasks = run.record.config["online.tasks"]
    if not tasks:
        return [{}]
    if run.record.config["online.task_per"] == "epoch":
        history = max((run.member(seed).history() for seed in run.seeds), key=len)
        for row in reversed(history):
            if "eval/return_mean" in row:
                return [{key.removeprefix("task/"): v for key, v in row.items() if key.startswith("task/")}]
    if isinstance(tasks, str):
        raise UserError(f"The tasks of {run.id} are not on record. Name one, as in --env.external.task.NAME=VALUE.")
    return list(tasks)


def _in(run: RunFolder, plan: EnvPlan, task: dict[str, float]) -> RunFolder:
    """The run, as if this were its one environment and task."""
    record, other = run.record, RunFolder(run.folder)
    plain = {"env.external.env_name": None, "env.external.env_kwargs": {}, "env.external.task": task}
    other.record = dataclasses.replace(
        record, config=record.config | plain, problem=dataclasses.replace(record.problem, env=plan)
    )
    return other
