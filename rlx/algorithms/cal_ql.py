"""Calibrated Q-learning (Nakamoto et al. 2023)."""

from dataclasses import dataclass

from torch import Tensor

from rlx.algorithms.base import TRANSITION, Algorithm, Metrics, OnlineMode, Setup
from rlx.algorithms.components.conservative import PRESETS, ConservativeLearner, ConservativeParams
from rlx.algorithms.registry import register
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch


@dataclass(frozen=True, kw_only=True)
class CalQLParams(ConservativeParams):
    """Cal-QL: CQL that never pushes the policy's values below the return that the data itself got."""

    sparse_rewards: bool = False
    """An episode that ends with no terminal has failed, and is taken to earn its last reward for ever."""


@register
class CalQL(Algorithm):
    name = "cal_ql"
    Params = CalQLParams
    acts_with = ("learner.actor",)
    online_mode = OnlineMode.OFF_POLICY
    reward_scaling = "deviation"
    presets = {
        **PRESETS,
        "adroit": {**PRESETS["adroit"], "hp.max_backup": True},
        "antmaze": {**PRESETS["antmaze"], "hp.sparse_rewards": True},
    }

    def __init__(self, params: CalQLParams, setup: Setup) -> None:
        self._floor = "endless_returns" if params.sparse_rewards else "returns"
        self.batch_fields = (*TRANSITION, self._floor)
        self.learner = ConservativeLearner(params, setup)

    def noise(self) -> dict[str, Noise]:
        return self.learner.noise

    def update(self, batch: Batch) -> Metrics:
        return self.learner.update(batch, floor=getattr(batch, self._floor))

    def explore(self, observations: Tensor, draws: Batch) -> Tensor:
        return self.learner.policy(observations).sample(draws.noise["explore"])[0]

    def act(self, observations: Tensor) -> Tensor:
        return self.learner.actor.act(observations)
