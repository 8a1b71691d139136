"""What an online config logs and costs, before training with it."""

import time
from collections.abc import Callable

from rlx.config.tree import Config
from rlx.data.dataset import Dataset
from rlx.online import opening
from rlx.training.problem import Problem
from rlx.training.trial_run import PROCESS_BYTES, Cost, evaluation_seconds


def online_metric_names(config: Config, problem: Problem) -> list[str]:
    """Those that a sweep can rank by."""
    if problem.rollouts_off:
        return ["train/episode_return"]
    online, count = config.online, len(problem.experiences)
    names = ["eval/return_mean", "eval/return_std", "eval/length_mean", "train/episode_return"]
    names += ["eval/normalized_score"] if problem.reference_scores else []
    if count > 1:
        names += [f"eval/experience_{index}" for index in range(count)]
        names += [f"continual/{name}" for name in ("forgetting", "backward_transfer", "forward_transfer")]
    if isinstance(online.tasks, tuple) and len(online.tasks) > 1 and online.task_per != "epoch":
        names += [f"eval/task_{index}" for index in range(len(online.tasks))]
    return names


def measure_online(config: Config, problem: Problem, dataset: Callable[[], Dataset]) -> Cost:
    """From two seconds of training, with no warm-up. An update's cost stands for a step's."""
    brief = config.replace({"online.warmup_steps": 0, "eval.n_eval_episodes": 0})
    loop, deadline = opening.start(brief, problem, dataset, opening.Given()), time.monotonic() + 2
    try:
        loop.run(stop=lambda: loop.step > 0 and time.monotonic() > deadline)
        memory = PROCESS_BYTES + 3 * sum(tensor.nbytes for tensor in loop.strategy.state().values())
    finally:
        loop.close()
    return Cost(loop.seconds / loop.step, evaluation_seconds(config, problem) * len(problem.experiences), 0, {}, memory)
