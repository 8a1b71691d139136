"""Scoring a strategy on every experience and task."""

import functools
import itertools
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from rlx.config.tree import Config
from rlx.envs import given
from rlx.envs.faults import Sentinel, Watched
from rlx.envs.making import EnvPlan
from rlx.envs.rollout import flat_env
from rlx.evaluation.scoring import WAVE, Episodes, Scorer
from rlx.online.interfaces import Strategy
from rlx.online.scenario import Schedule, Task
from rlx.runs.checkpoints import Row


def _watched(plan: EnvPlan, sentinel: Sentinel) -> Watched:
    return Watched(flat_env(plan), plan.id, sentinel)


class Evaluator:
    def __init__(self, config: Config, plans: list[EnvPlan], schedule: Schedule, sentinel: Sentinel) -> None:
        self._config, self._plans, self._schedule = config, plans, schedule
        self._members = len(config.train.seeds)
        self._scorers = {
            plan.kind: Scorer(functools.partial(_watched, plan, sentinel), wave=1 if given.is_single(plan.id) else WAVE)
            for plan in plans
        }

    def close(self) -> None:
        for scorer in self._scorers.values():
            scorer.close()

    def run(self, strategy: Strategy, epoch: int, live: list[bool]) -> tuple[list[Episodes], dict[str, list[float]]]:
        """Each member's episodes, and its mean return in each experience and each listed task, if there are several.

        It plays `online.eval_tasks`, else the epoch's task or, if tasks change more often, each listed one.
        """
        online, schedule = self._config.online, self._schedule
        choices: list[Callable[[int], Task]] = [lambda episode: schedule(episode)[1]]
        if listed := online.eval_tasks or (online.task_per != "epoch" and schedule.listed):
            choices = [lambda _, task=task: task for task in listed]  # type: ignore[misc]
        elif online.task_per == "epoch":
            choices = [lambda _: schedule.at(epoch)[1]]
        strategy.training = False
        try:
            with strategy.scope():
                played = np.array(
                    [[self._play(strategy, plan, choice, live) for choice in choices] for plan in self._plans]
                )
        finally:
            strategy.training = True
        returns, parts = played[:, :, 0].mean(axis=3), dict[str, list[float]]()
        for name, means in (("experience", returns.mean(axis=1)), ("task", returns.mean(axis=0))):
            parts |= {f"{name}_{index}": by_member.tolist() for index, by_member in enumerate(means) if len(means) > 1}
        return [Episodes(*(played[:, :, part, m].ravel() for part in (0, 1))) for m in range(self._members)], parts

    def _play(self, strategy: Strategy, plan: EnvPlan, task_of: Callable[[int], Task], live: list[bool]) -> np.ndarray:
        """Returns and lengths, as [2, member, episode]. The start states are those of `rlx evaluate`."""

        def act(observations: np.ndarray) -> np.ndarray:
            actions = np.asarray(strategy.choose_actions(observations.reshape(-1, *observations.shape[2:])))
            return actions.reshape(*observations.shape[:2], *actions.shape[1:])

        def task(episode: int) -> Task:
            return (plan.task or {}) | task_of(episode)

        settings = self._config.eval
        scored = self._scorers[plan.kind].run(act, live, settings, task_of=task if plan.has_tasks else None)
        return np.array([[member.returns for member in scored], [member.lengths for member in scored]])


def continual_metrics(stages: dict[int, Row]) -> dict[str, float]:
    """After Lopez-Paz and Ranzato 2017, and Chaudhry et al. 2018.

    `stages` has the row of returns before any training under -1, and the row after each trained experience under its
    index. An experience that was appended later has no returns from before that.
    """
    *past, last = sorted(index for index in stages if index >= 0)
    if not past:
        return {}

    def at(stage: int, experience: int) -> Any:
        return stages.get(stage, {}).get(f"eval/experience_{experience}")

    starts = [(at(before, j), at(-1, j)) for before, j in itertools.pairwise([*past, last])]
    measures = {
        "forgetting": [max(at(i, j) for i in past if i >= j) - at(last, j) for j in past],
        "backward_transfer": [at(last, j) - at(j, j) for j in past],
        "forward_transfer": [start - untrained for start, untrained in starts if None not in (start, untrained)],
    }
    return {name: statistics.fmean(values) for name, values in measures.items() if values}
