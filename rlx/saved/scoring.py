"""Re-evaluating a saved run on the environments and tasks of its last evaluation."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlx.config.environment import at_own_length, env_plan, score_scale
from rlx.core.cpu import threads
from rlx.core.errors import ConfigError, UserError
from rlx.envs import given
from rlx.envs.fitting import check_bounds, probe
from rlx.envs.making import EnvPlan, normalized_score, reference_scores
from rlx.evaluation.policies import StackPolicy
from rlx.evaluation.scoring import Episodes
from rlx.runs.results import mean_and_error
from rlx.runs.run_folder import RunFolder, Step
from rlx.runs.stored_code import load_environment
from rlx.saved.policies import load_usable, member_facts, overridden
from rlx.training.data import TrainingData


def evaluate(run: RunFolder, overrides: Mapping[str, Any], step: Step = "latest") -> dict[str, Any]:
    """Roll out each seed's checkpoint. The overrides may change the environment and the episodes.

    After an online run, an episode's return is its mean over the experiences and the last tasks, unless the overrides
    name an environment or a task.
    """
    config, problem = overridden(run, overrides, "eval", "env"), run.record.problem
    plan = env_plan(config, problem.env)
    if plan is None or config.eval.n_eval_episodes == 0:
        raise ConfigError(
            "Rollouts need an environment and at least one episode. "
            "Set --env.external.env_name and --eval.n_eval_episodes, or use --method fqe or mb_ope."
        )
    known = problem.reference_scores if problem.env and plan.id == problem.env.id else None
    known = at_own_length(known or reference_scores(plan.id), plan, problem.env if known else None)
    plans, name, reference = [plan], plan.id, score_scale(config, known)
    if (len(problem.experiences) > 1 or config.online.tasks or config.online.eval_tasks) and not any(
        key.startswith("env.") for key in overrides
    ):
        limit = config.eval.max_episode_steps
        plans = [
            dataclasses.replace(stage.with_task(task), max_episode_steps=limit or stage.max_episode_steps)
            for stage in problem.experiences
            for task in _last_tasks(run)
        ]
        over = f", averaged over {len(plans)} tasks" if len(plans) > 1 else ", at its last task"
        name, reference = ", ".join(dict.fromkeys(each.id for each in plans)) + over, problem.reference_scores
    for plan in plans:
        load_environment(run, plan)
        check_bounds(plan.id, problem.units, probe(plan.make, plan.id, problem.units.spaces))

    if any(given.is_single(plan.id) for plan in plans):
        raise ConfigError("Seeds and episodes are scored side by side. Pass a function that makes the environment.")
    seeds, stack = load_usable(run, config, step)
    data = TrainingData(config, problem, stack.device)
    by_member = zip(*(roll_out(stack, len(seeds), plan, data) for plan in plans), strict=True)
    scored = dict(zip(seeds, by_member, strict=True))
    members = [member_facts(run, seed, step) | _scores(scored.get(seed, ()), reference) for seed in run.seeds]
    return {"method": "env", "run_dir": run.folder.location, "env": name, "members": members}


def roll_out(stack: StackPolicy, members: int, plan: EnvPlan, data: TrainingData) -> list[Episodes]:
    with contextlib.closing(data.scorer(plan.make)) as scorer, threads(1):
        return stack.score(scorer, [True] * members, data.config.eval)


def _scores(by_task: Sequence[Episodes], reference: tuple[float, float] | None) -> dict[str, Any]:
    if not by_task or not np.isfinite(returns := np.mean([task.returns for task in by_task], axis=0)).all():
        return {"value": None, "normalized_score": None, "cost_rate": None, "returns": []}
    mean = float(returns.mean())
    return {
        "value": mean,
        "normalized_score": reference and normalized_score(mean, reference),
        "cost_rate": mean_and_error([task.cost_rate for task in by_task])[0],
        "returns": returns.tolist(),
    }


def _last_tasks(run: RunFolder) -> list[dict[str, float]]:
    if tasks := run.record.config.get("online.eval_tasks"):
        return list(tasks)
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
