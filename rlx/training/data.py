"""A run's dataset in each form that training asks for. It is opened when first needed."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rlx.config.tree import Config
from rlx.core.errors import ConfigError, UserError
from rlx.core.imports import load_function
from rlx.data.batches.transitions import Transitions
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.data.ingest.functions import StepFunction
from rlx.data.ingest.loading import reopen_dataset
from rlx.data.selection import Split, share_of, split
from rlx.dynamics.ensemble import Ensemble
from rlx.dynamics.termination import standing_rule
from rlx.dynamics.world import World
from rlx.evaluation.scoring import Scorer, policy_scorer
from rlx.runs.problem import Problem

log = logging.getLogger("rlx")


class TrainingData:
    def __init__(self, config: Config, problem: Problem, device: torch.device, dataset: Dataset | None = None) -> None:
        """Without a `dataset`, the one with the problem's fingerprint is opened, so acting and scoring need none."""
        self.config, self.problem, self.device, self._given = config, problem, device, dataset
        self.units = problem.units.with_own_rewards()
        """The units of the phases and the estimates, which use the data's rewards however an agent scales them."""

    @functools.cached_property
    def dataset(self) -> Dataset:
        return self._given or reopen_dataset(self.config.data, self.problem.fingerprint)

    @functools.cached_property
    def split(self) -> Split:
        return split(self.dataset, self.config.data)

    @property
    def size(self) -> int:
        data = self.config.data
        return share_of(self.problem.summary["transitions"], (1 - data.held_out) * data.random_share)

    @functools.cached_property
    def transitions(self) -> Transitions:
        """The rows that are trained on."""
        return Transitions(self.dataset, self.units, self.device, self.split.training)

    def world(self, ensemble: Ensemble) -> World:
        return World(ensemble, self.units, self.functions, standing_rule(self.problem.env))

    def scorer(self, make_env: Callable[[], Any]) -> Scorer:
        """A scorer that counts costs too, if the data has any."""
        if self.units.cost_rate is None:
            return policy_scorer(make_env, images=self.units.spaces.images)
        from rlx.evaluation.costs import WithCosts

        return policy_scorer(make_env, lambda env: WithCosts(env, self.units, self._cost_fn), self.units.spaces.images)

    @functools.cached_property
    def _cost_fn(self) -> StepFunction | None:
        if "cost_fn" not in self.units.cost_sources:
            return None
        if self._given and "cost_fn" in self._given.functions:
            return self._given.functions["cost_fn"]
        try:
            return StepFunction("cost_fn", load_function(self.config.data.cost_fn or "", "data.cost_fn"))
        except UserError as error:
            log.warning(f"Costs are learned in estimates, and unknown in an environment. {error}")
            return None

    @functools.cached_property
    def functions(self) -> dict[str, StepFunction]:
        """Those of the user's that stand in for the learned reward, terminal and cost."""
        functions = {"cost_fn": self._cost_fn} if self.units.cost_sources == ("cost_fn",) and self._cost_fn else {}
        for key in ("done_fn",) if self.config.env.learned.with_reward else ("done_fn", "reward_fn"):
            if key in self.dataset.functions:
                functions[key] = self.dataset.functions[key]
            elif name := getattr(self.config.data, key):
                functions[key] = StepFunction(key, load_function(name, f"data.{key}"))
                if key == "reward_fn" and not self.config.data.action_noise:
                    _check_unchanged(functions[key], self.dataset)
        return functions


def _check_unchanged(reward_fn: StepFunction, dataset: Dataset) -> None:
    """The cached rewards are those that the function gave when the run began, and its file may have been edited."""
    assert dataset.rewards is not None
    rows = np.setdiff1d(evenly_spaced(len(dataset), 1000), dataset.episode_starts)
    arrays = (
        dataset.actions[rows - 1],
        dataset.observations[rows],
        dataset.actions[rows],
        dataset.next_observations[rows],
    )
    now = reward_fn(dict(zip(("past_a", "s", "a", "next_s"), arrays, strict=True)), lambda index: f"row {rows[index]}")
    # A few may differ, where the cache's float32 falls on the other side of a threshold.
    differing = ~np.isclose(now, dataset.rewards[rows], rtol=1e-3, atol=1e-3 * np.ptp(dataset.reward_range))
    if differing.sum() > 0.05 * len(rows):
        raise ConfigError(
            "data.reward_fn no longer gives the rewards that this run was trained on. Restore it, or set "
            "env.learned.with_reward=true to use the learned reward."
        )
