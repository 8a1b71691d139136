"""Scoring a strategy on every experience, with the rollout loop that it trains in."""

import dataclasses
import statistics
from collections.abc import Callable

import numpy as np

from rlx.config.tree import Config
from rlx.core.records import digest
from rlx.core.streams import stream
from rlx.envs.making import EnvPlan
from rlx.envs.rollout import Rollout
from rlx.evaluation.rollouts import WAVE, Episodes
from rlx.online.scenario import Schedule, Task
from rlx.online.strategy import Strategy


class Rollouts:
    """A vector environment for each kind of environment. Experiences that differ only in their task share one."""

    def __init__(self, count: int, **options: object) -> None:
        self._count, self._options = count, options
        self._made: dict[str, Rollout] = {}

    def __getitem__(self, plan: EnvPlan) -> Rollout:
        key = digest(dataclasses.asdict(dataclasses.replace(plan, task=None)))
        if key not in self._made:
            self._made[key] = Rollout(plan, self._count, **self._options)  # type: ignore[arg-type]
        return self._made[key]

    def close(self) -> None:
        while self._made:
            self._made.popitem()[1].close()


class Evaluator:
    def __init__(self, config: Config, plans: list[EnvPlan], schedule: Schedule) -> None:
        self._config, self._plans, self._schedule = config, plans, schedule
        self._members, self._width = len(config.train.seeds), min(WAVE, config.eval.n_eval_episodes)
        self._rollouts = Rollouts(self._members * self._width)

    def close(self) -> None:
        self._rollouts.close()

    def run(self, strategy: Strategy, epoch: int) -> tuple[list[Episodes], dict[str, list[float]]]:
        """Each member's episodes, and its mean return in each experience and each listed task, if there are several.

        The task is the epoch's. If tasks change by episode or environment, each listed one is played.
        """
        online, schedule = self._config.online, self._schedule
        choices: list[Callable[[int], Task]] = [lambda episode: schedule(episode)[1]]
        if online.task_per == "epoch":
            choices = [lambda _: schedule(epoch)[1]]
        elif schedule.listed:
            choices = [lambda _, task=task: task for task in schedule.listed]  # type: ignore[misc]
        strategy.training = False
        try:
            with strategy.scope():
                played = np.array([[self._play(strategy, plan, choice) for choice in choices] for plan in self._plans])
        finally:
            strategy.training = True
        returns, parts = played[:, :, 0].mean(axis=3), dict[str, list[float]]()
        for name, means in (("experience", returns.mean(axis=1)), ("task", returns.mean(axis=0))):
            parts |= {f"{name}_{index}": own.tolist() for index, own in enumerate(means) if len(means) > 1}
        return [Episodes(*(played[:, :, part, m].ravel() for part in (0, 1))) for m in range(self._members)], parts

    def _play(self, strategy: Strategy, plan: EnvPlan, task_of: Callable[[int], Task]) -> np.ndarray:
        """Returns and lengths, as [2, member, episode]. The start states are those of `rlx evaluate`."""
        settings, rollout, width = self._config.eval, self._rollouts[plan], self._width
        seeds, waves = stream(settings.seed, "evaluation").integers(2**31, size=settings.n_eval_episodes), []
        for first in range(0, len(seeds), width):
            numbers = np.tile(np.arange(first, first + width) % len(seeds), self._members).tolist()
            rollout.restart(seeds[numbers].tolist(), lambda slot, n=numbers: (0, (plan.task or {}) | task_of(n[slot])))  # type: ignore[misc]
            scores, running = np.zeros((2, len(numbers))), np.ones(len(numbers), dtype=bool)
            while running.any():
                batch = rollout.step(strategy)
                scores += [batch.rewards * running, running]
                running &= ~batch.done
            waves.append(scores.reshape(2, self._members, width))
        return np.concatenate(waves, axis=2)[:, :, : len(seeds)]


def continual_metrics(matrix: list[list[float]]) -> dict[str, float]:
    """After Lopez-Paz and Ranzato 2017, and Chaudhry et al. 2018.

    Row 0 has each experience's return before any training, and row i + 1 its return after experience i.
    """
    *earlier, now = matrix[1:]
    if not earlier:
        return {}
    past = range(len(earlier))
    return {
        "forgetting": statistics.fmean(max(row[j] for row in earlier[j:]) - now[j] for j in past),
        "backward_transfer": statistics.fmean(now[j] - earlier[j][j] for j in past),
        "forward_transfer": statistics.fmean(earlier[j][j + 1] - matrix[0][j + 1] for j in past),
    }
