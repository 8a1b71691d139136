"""Using a saved run: its policies, and scoring them again."""

from collections.abc import Collection, Mapping
from typing import Any

import torch

from rlx.algorithms import registry
from rlx.config.identity import differences, stacked
from rlx.config.loading import build_config
from rlx.config.schedule import trains_agent
from rlx.config.tree import Config
from rlx.core.cpu import threads
from rlx.core.errors import ConfigError, UserError
from rlx.core.members import choose_device
from rlx.envs.reference_scores import reference_scores
from rlx.evaluation.policies import StackPolicy, TrainedPolicy
from rlx.evaluation.rollouts import Episodes, Rollouts
from rlx.training.problem import check_bounds, env_plan, probe, score_scale
from rlx.training.run_folder import RunFolder
from rlx.training.stack import build_stack, load_members


def usable_seeds(run: RunFolder) -> list[int]:
    manifests = {seed: run.member(seed).manifest() for seed in run.seeds}
    return [
        seed for seed, manifest in manifests.items() if manifest.checkpoints and manifest.progress.diverged_at is None
    ]


def load_policy(run: RunFolder, seed: int | None) -> TrainedPolicy:
    usable = usable_seeds(run)
    if seed is not None and seed not in run.seeds:
        raise UserError(f"{run.folder} has no seed {seed}. Its seeds are {run.seeds}.")
    if not usable or (seed is not None and seed not in usable):
        which = "Every seed" if seed is None else f"Seed {seed}"
        raise UserError(f"{which} of {run.folder} has diverged, or has no checkpoint yet.")
    seed = min(usable) if seed is None else seed
    config = policy_config(run.latest_settings())
    return TrainedPolicy(load_stack(run, config, [seed], torch.device("cpu")), seed)


def policy_config(stored: Mapping[str, Any]) -> Config:
    """A stored config. Its `imports` are run only if the algorithm itself is in one of them."""
    known = stored["model.model_name"] in registry.names()
    return build_config(base={**stored, "imports": ()} if known else stored)


def load_stack(run: RunFolder, config: Config, seeds: list[int], device: torch.device) -> StackPolicy:
    if not trains_agent(config):
        raise UserError(f"{run.folder} has no policy, because its train_schedule has no agent.")
    if registry.main_form(config.model.model_name).strategy == "given":
        raise UserError(f"The policy of {run.folder} is a strategy object of your own, which rlx cannot build.")
    stack = build_stack(stacked([(config, seed) for seed in seeds]), run.record.problem.units, device)
    load_members(stack, [run.member(seed).load().tensors for seed in seeds], buffers=False)
    if not stack.trained:
        raise UserError(f"{run.folder} was stopped before its phases were trained. The same command resumes it.")
    return stack


def load_usable(run: RunFolder, device: torch.device) -> tuple[list[int], StackPolicy]:
    """The seeds that have a policy, and those policies."""
    seeds = usable_seeds(run)
    if not seeds:
        raise UserError(f"Every seed of {run.folder} has diverged, or has no checkpoint yet.")
    return seeds, load_stack(run, policy_config(run.latest_settings()), seeds, device)


def overridden(run: RunFolder, overrides: Mapping[str, Any], *sections: str, data_keys: Collection[str] = ()) -> Config:
    """The run's config with overrides, which may change only these sections, these keys and the device."""
    stored = {**run.latest_settings(), "train.device": "auto"}
    config, free = build_config(overrides, base=stored), (*sections, "imports", "train.device", "train.threads")
    before, after = (
        {key: value for key, value in side.flat().items() if not key.startswith(free) and key not in data_keys}
        for side in (policy_config(stored), config)
    )
    if changes := differences(before, after):
        raise ConfigError(f"Only the keys under {', '.join(sections)} can be set here, but {'; '.join(changes)}.")
    return config


def evaluate(run: RunFolder, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Roll out each seed's last checkpoint. The overrides may change the environment and the episodes."""
    config, problem = overridden(run, overrides, "eval", "env"), run.record.problem
    plan = env_plan(config, problem.env)
    if plan is None or config.eval.n_eval_episodes == 0:
        raise ConfigError(
            "Rollouts need an environment and at least one episode. "
            "Set --env.external.env_name and --eval.n_eval_episodes, or use --method fqe or mb_ope."
        )
    check_bounds(plan.id, problem.units, probe(plan.make, plan.id, problem.units.spaces))
    known = problem.reference_scores if problem.env and plan.id == problem.env.id else None
    reference = score_scale(config, known or reference_scores(plan.id))

    seeds, stack = load_usable(run, choose_device(config.train.device))
    rollouts = Rollouts(plan.make)
    try:
        with threads(1):
            scored = rollouts.run(
                stack, [True] * len(seeds), episodes=config.eval.n_eval_episodes, seed=config.eval.seed
            )
    finally:
        rollouts.close()
    by_seed = dict(zip(seeds, scored, strict=True))
    members = [_scores(seed, by_seed.get(seed), reference) for seed in run.seeds]
    return {"method": "env", "run_dir": run.folder.location, "env": plan.id, "members": members}


def _scores(seed: int, episodes: Episodes | None, reference: tuple[float, float] | None) -> dict[str, Any]:
    if episodes is None or not all(abs(episodes.returns) < float("inf")):
        return {"seed": seed, "value": None, "normalized_score": None, "returns": []}
    metrics = episodes.metrics(reference)
    return {
        "seed": seed,
        "value": metrics["return_mean"],
        "normalized_score": metrics.get("normalized_score"),
        "returns": episodes.returns.tolist(),
    }
