"""Loading a saved run's policies, under its own settings or with some overridden."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from rlx.algorithms import registry
from rlx.algorithms.base import OnlineMode
from rlx.config.identity import differences, stacked
from rlx.config.loading import build_config
from rlx.config.schedule import trains_agent
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, UserError
from rlx.core.members import choose_device
from rlx.evaluation.policies import StackPolicy
from rlx.evaluation.trained_policy import TrainedPolicy
from rlx.runs.run_folder import RunFolder, Step
from rlx.runs.stored_code import stored_config
from rlx.training.stack import build_stack, load_members


def load_policy(
    run: RunFolder, seed: int | None, step: Step = None, imports: Sequence[str] | str = ()
) -> TrainedPolicy:
    seed = run.default_seed() if seed is None else seed
    run.chosen_step(seed, step)
    config = stored_config(run, {"imports": imports})
    stack = load_stack(run, config, [seed], torch.device("cpu"), step)
    problem = run.record.problem
    policy = TrainedPolicy(stack, seed, problem.logged, problem.familiar)
    if (plan := problem.env) and plan.observe_task:  # a run of format 1 has it only in its environment
        policy.task_view = functools.cache(lambda: problem.task_view or plan.task_view())
    return policy


def load_stack(
    run: RunFolder, config: Config, seeds: list[int], device: torch.device, step: Step = "latest"
) -> StackPolicy:
    if not trains_agent(config):
        raise UserError(f"{run.folder} has no policy, because its train_schedule has no agent.")
    if registry.main_form(config.model.model_name).online_mode == OnlineMode.USER_STRATEGY:
        raise UserError(f"The policy of {run.folder} is a strategy object of your own, which rlx cannot build.")
    stack = build_stack(stacked([(config, seed) for seed in seeds]), run.record.problem.units, device)
    load_members(stack, [run.load(seed, step).tensors for seed in seeds], buffers=False)
    if not stack.trained:
        raise UserError(f"{run.folder} was stopped before its phases were trained. The same command resumes it.")
    return stack


def load_usable(run: RunFolder, config: Config, step: Step = "latest") -> tuple[list[int], StackPolicy]:
    """The seeds that have a policy, and their policies."""
    seeds = run.usable_seeds()
    if not seeds:
        raise UserError(f"Every seed of {run.folder} has diverged, or has no checkpoint yet.")
    return seeds, load_stack(run, config, seeds, choose_device(config.train.device), step)


def member_facts(run: RunFolder, seed: int, step: Step = "latest") -> dict[str, Any]:
    """Which weights a score is of: a seed's status, and the step of its checkpoint."""
    manifest = run.member(seed).manifest()
    last = manifest.checkpoints[-1].progress.step if manifest.checkpoints else None
    usable = last is not None and manifest.progress.diverged_at is None
    return {"seed": seed, "status": manifest.status, "step": run.chosen_step(seed, step) if usable else last}


def overridden(run: RunFolder, overrides: Mapping[str, Any], *sections: str, data_keys: Collection[str] = ()) -> Config:
    """The run's config with overrides, which may change only these sections, these keys and the device."""
    stored = stored_config(run, overrides).replace({"train.device": "auto"}).flat()
    config, free = build_config(overrides, base=stored), (*sections, "imports", "train.device", "train.threads")
    before, after = (
        {key: value for key, value in side.items() if not key.startswith(free) and key not in data_keys}
        for side in (stored, config.flat())
    )
    if changes := differences(before, after):
        raise ConfigError(f"Only the keys under {', '.join(sections)} can be set here, but {'; '.join(changes)}.")
    return config
