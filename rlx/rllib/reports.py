"""A loop's state as RLlib's result dictionaries."""

import statistics
from typing import Any

from ray.rllib.core import DEFAULT_MODULE_ID

from rlx.jobs.job import AgentLoop


def _means(loop: AgentLoop, prefix: str) -> dict[str, float]:
    """What was logged at this very step, averaged over members. A member that diverged makes it NaN."""
    rows = [loop.row(member) for member in range(len(loop.members))]
    names = dict.fromkeys(name for row in rows for name in row if name.startswith(prefix))
    values = {name: [float("nan") if row.get(name) is None else row[name] for row in rows] for name in names}
    return {name.removeprefix(prefix): statistics.fmean(numbers) for name, numbers in values.items()}


def evaluation_report(loop: AgentLoop) -> dict[str, Any]:
    """Empty unless the members were scored at this step, so a score is never reported stale."""
    means = _means(loop, "eval/")
    if "return_mean" not in means:
        return means
    members = range(len(loop.members))
    returns = [value for member in members for value in loop.progress(member).returns]
    return {
        **means,
        "env_runners": {
            "episode_return_mean": means["return_mean"],
            "episode_return_min": min(returns, default=float("nan")),
            "episode_return_max": max(returns, default=float("nan")),
            "episode_len_mean": means["length_mean"],
            "num_episodes": len(returns),
        },
        "members": [
            {
                "seed": loop.members.seeds[member],
                "return_mean": loop.row(member).get("eval/return_mean"),
            }
            for member in members
        ],
    }


def training_report(loop: AgentLoop) -> dict[str, Any]:
    trained = loop.step * loop.config.train.batch_size * len(loop.members)
    report = {
        "step": loop.step,
        "done": loop.finished,
        "learners": {
            DEFAULT_MODULE_ID: _means(loop, "train/"),
            "__all_modules__": {"num_env_steps_trained_lifetime": trained},
        },
        "members": [{"seed": seed, "status": loop.status(index)} for index, seed in enumerate(loop.members.seeds)],
    }
    evaluation = evaluation_report(loop)
    return {**report, "evaluation": evaluation} if evaluation else report
