"""Recording a dataset: from a saved run's policy, from random actions, or from what an online run met."""

import contextlib
import copy
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

from rlx.config.code import import_named
from rlx.config.values import checked
from rlx.core.errors import UserError
from rlx.core.spaces import Policy, action_levels_of, action_values_of, columns_and_images, image_part
from rlx.core.streams import stream
from rlx.data.writers.minari import destination, write_minari
from rlx.envs.actions import env_action, env_action_bounds
from rlx.envs.fitting import check_bounds, check_fit
from rlx.envs.making import EnvPlan, spec_of
from rlx.online.recording import save_experience
from rlx.runs.run_folder import RunFolder, Step
from rlx.runs.stored_code import load_algorithm, load_environment
from rlx.saved.policies import load_policy

log = logging.getLogger("rlx")


def collect(
    env_id: str,
    out: str,
    run: RunFolder | None = None,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    experience: bool = False,
    seed: int = 0,
    policy_seed: int | None = None,
    step: Step = None,
    imports: Sequence[str] | str = (),
) -> dict[str, Any]:
    """Without a `run`, actions are random. Without `episodes`, `steps` or `experience`, there are 100 episodes."""
    destination(out)
    trained_in = run and run.record.problem.env
    if run:
        load_algorithm(run, {"imports": imports})
    else:
        import_named(checked("--imports", tuple[str, ...], imports))
    altered = run and trained_in and (trained_in.has_tasks or run.record.config.get("env.external.wrappers"))
    plan = trained_in if trained_in and altered and trained_in.id == env_id else EnvPlan.named(env_id)
    if run and trained_in and trained_in.id == plan.id:
        load_environment(run, plan)
    with contextlib.closing(plan.make()) as env:
        for path, found in columns_and_images(env.observation_space)[1].items():  # these refuse what rlx cannot read
            image_part(path, *found)
        if not action_levels_of(env.action_space):
            action_values_of(env.action_space)
        if experience and step is not None:
            raise UserError("--experience gives all that the run met, so it takes no --step.")
        if experience:
            return save_experience(run, policy_seed, plan, out)
        policy, name = None, "random"
        if run:
            policy = load_policy(run, policy_seed, step).unguarded()
            check_fit(env, env_id, policy.spaces)
            check_bounds(env_id, run.record.problem.units, env_action_bounds(env))
            name = f"{run.record.config['model.model_name']} ({run.id}, seed {policy.seed})"
        log.info(f"Collecting from {env_id} with the policy {name}.")
        return _record(env, policy, out, episodes or (None if steps else 100), steps, seed, name)


def _episode(env: Any, policy: Policy | None, seed: int) -> dict[str, Any]:
    observation, _ = env.reset(seed=seed)
    # Copies, because an environment may return the same array each step.
    observations, steps = [copy.deepcopy(observation)], []
    if policy:
        policy.reset(seed)
    terminated, truncated, reward = False, False, None
    while not (terminated or truncated):
        answer = policy.act(observation, reward=reward) if policy else None
        action = env.action_space.sample() if answer is None else env_action(env.action_space, answer)
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(copy.deepcopy(observation))
        steps.append((action, float(reward), bool(terminated), bool(truncated)))
    columns = zip(("actions", "rewards", "terminations", "truncations"), zip(*steps, strict=True), strict=True)
    return {"seed": seed, "observations": _stacked(observations), **{k: np.array(v) for k, v in columns}}


def _stacked(observations: list[Any]) -> Any:
    first = observations[0]
    if isinstance(first, dict):
        return {key: _stacked([item[key] for item in observations]) for key in first}
    if isinstance(first, tuple):
        return tuple(_stacked(list(items)) for items in zip(*observations, strict=True))
    return np.stack(observations)


def _record(
    env: Any, policy: Policy | None, out: str, episodes: int | None, steps: int | None, seed: int, name: str
) -> dict[str, Any]:
    """Record whole episodes until there are `episodes` of them, or at least `steps` steps."""
    console, seeds = Console(stderr=True), stream(seed, "collect")
    bar = Progress(console=console, transient=True)
    task = bar.add_task("Collecting", total=episodes or steps)
    env.action_space.seed(int(seeds.integers(2**31)))

    def recorded() -> Iterator[dict[str, Any]]:
        count = total = 0
        while (episodes is None or count < episodes) and (steps is None or total < steps):
            episode = _episode(env, policy, int(seeds.integers(2**31)))
            count, total = count + 1, total + len(episode["rewards"])
            bar.update(task, completed=count if episodes else total)
            yield episode

    metadata = {"algorithm_name": name} | ({"env_spec": json.dumps(spec)} if (spec := spec_of(env)) else {})
    with bar if console.is_interactive else contextlib.nullcontext():
        return write_minari(out, recorded(), env.observation_space, env.action_space, metadata)
