"""Scoring a strategy on every experience and task."""

import functools
import statistics
from collections.abc import Callable

import numpy as np

from rlx.config.tree import Config
from rlx.envs.making import EnvPlan
from rlx.envs.rollout import flat_env
from rlx.evaluation.scoring import Episodes, Scorer
from rlx.online.interfaces import Strategy
from rlx.online.scenario import Schedule, Task


class Evaluator:
    def __init__(self, config: Config, plans: list[EnvPlan], schedule: Schedule) -> None:
        self._config, self._plans, self._schedule = config, plans, schedule
        self._members = len(config.train.seeds)
        self._scorers = {plan.kind: Scorer(functools.partial(flat_env, plan)) for plan in plans}

    def close(self) -> None:
        for scorer in self._scorers.values():
            scorer.close()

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
            parts |= {f"{name}_{index}": by_member.tolist() for index, by_member in enumerate(means) if len(means) > 1}
        return [Episodes(*(played[:, :, part, m].ravel() for part in (0, 1))) for m in range(self._members)], parts

    def _play(self, strategy: Strategy, plan: EnvPlan, task_of: Callable[[int], Task]) -> np.ndarray:
        """Returns and lengths, as [2, member, episode]. The start states are those of `rlx evaluate`."""

        def act(observations: np.ndarray) -> np.ndarray:
            actions = np.asarray(strategy.choose_actions(observations.reshape(-1, observations.shape[2])))
            return actions.reshape(*observations.shape[:2], *actions.shape[1:])

        def task(episode: int) -> Task:
            return (plan.task or {}) | task_of(episode)

        live, settings = [True] * self._members, self._config.eval
        scored = self._scorers[plan.kind].run(act, live, settings, task_of=task if plan.has_tasks else None)
        return np.array([[member.returns for member in scored], [member.lengths for member in scored]])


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
