"""The commands that run a policy: evaluate and collect."""

import argparse
import contextlib
import logging
import statistics
from typing import Any

from rich.console import Console
from rich.progress import Progress

from rlx.cli.outcome import Outcome, overrides
from rlx.core.policy import Policy
from rlx.core.spaces import action_values_of, layout_of
from rlx.core.wording import number, table
from rlx.data.minari_writer import destination
from rlx.envs import collecting
from rlx.envs.making import EnvPlan, check_fit, env_action_bounds
from rlx.evaluation.valuation import MEANING
from rlx.online import rescoring
from rlx.online.recording import save_experience
from rlx.training import offline, saved
from rlx.training.problem import check_bounds
from rlx.training.sweep_folder import find_run

log = logging.getLogger("rlx")


def evaluate(arguments: argparse.Namespace) -> Outcome:
    if arguments.method != "env":
        return _estimate(arguments)
    result = rescoring.evaluate(find_run(arguments.run), overrides(arguments))
    members = result["members"]
    rows = [(member["seed"], member["value"], member["normalized_score"], len(member["returns"])) for member in members]
    values = [member["value"] for member in members]
    mean = "Some seeds diverged" if None in values else f"Mean return {number(statistics.fmean(values))}"
    return Outcome(result, f"{table(('seed', 'return', 'normalised', 'episodes'), rows)}\n\n{mean} in {result['env']}.")


def _estimate(arguments: argparse.Namespace) -> Outcome:
    result = offline.evaluate(find_run(arguments.run), arguments.method, overrides(arguments))
    columns = ("seed", "value", "start_spread", "model_spread", "action_gap", "unsupported")
    rows = [[member[name] for name in columns] for member in result["members"]]
    error = "" if result["error"] is None else f" ± {number(result['error'])} (standard error over seeds)"
    mean = "Some seeds diverged." if result["value"] is None else f"Mean estimate {number(result['value'])}{error}."
    return Outcome(result, f"{table([name.replace('_', ' ') for name in columns], rows)}\n\n{mean}\n{MEANING}")


def collect(arguments: argparse.Namespace) -> Outcome:
    destination(arguments.out)
    run = None if arguments.policy == "random" else find_run(arguments.policy)
    own = run and run.record.problem.env
    plan = own if own and own.has_tasks and own.id == arguments.env else EnvPlan(id=arguments.env)
    env, policy, name = plan.make(), None, "random"
    layout_of(env.observation_space)  # these two refuse what rlx could not read back
    action_values_of(env.action_space)
    if arguments.experience:
        return _collected(save_experience(run, arguments.policy_seed, plan, arguments.out))
    if run:
        policy = saved.load_policy(run, arguments.policy_seed)
        check_fit(env, arguments.env, policy.spaces)
        check_bounds(arguments.env, run.record.problem.units, env_action_bounds(env))
        name = f"{run.record.config['model.model_name']} ({run.id}, seed {policy.seed})"
    episodes = arguments.episodes or (None if arguments.steps else 100)
    result = record(
        env, policy, arguments.out, episodes=episodes, steps=arguments.steps, seed=arguments.seed, name=name
    )
    return _collected(result)


def _collected(result: dict[str, Any]) -> Outcome:
    return Outcome(
        result, f"{result['episodes']:,} episodes, {result['transitions']:,} transitions, in {result['path']}"
    )


def record(
    env: Any,
    policy: Policy | None,
    out: str,
    *,
    episodes: int | None,
    steps: int | None,
    seed: int,
    name: str,
) -> dict[str, Any]:
    """Collect with a progress bar, and close the environment."""
    log.info(f"Collecting from {env.spec.id} with the policy {name}.")
    console, counts = Console(stderr=True), dict[str, int]()
    bar = Progress(console=console, transient=True)
    task = bar.add_task("Collecting", total=episodes or steps)

    def progress(episodes_done: int, steps_done: int) -> None:
        counts.update(episodes=episodes_done, transitions=steps_done)
        bar.update(task, completed=episodes_done if episodes else steps_done)

    with contextlib.closing(env), bar if console.is_interactive else contextlib.nullcontext():
        path = collecting.collect(
            env, policy, out, episodes=episodes, steps=steps, seed=seed, description=name, progress=progress
        )
    return {"path": str(path), **counts}
