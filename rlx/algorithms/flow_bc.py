"""Behaviour cloning by flow matching (Lipman et al. 2023)."""

from dataclasses import dataclass

from torch import Tensor

from rlx.algorithms.base import Algorithm, Cues, Metrics, Setup
from rlx.algorithms.components.flow import FlowLearner, FlowParams
from rlx.algorithms.registry import register
from rlx.core.streams import Noise
from rlx.data.batches.sampling import Batch


@dataclass(frozen=True, kw_only=True)
class FlowBCParams(FlowParams):
    """Flow cloning: draw actions as the log did, keeping each of its modes. It needs no rewards."""


@register
class FlowBC(Algorithm):
    name = "flow_bc"
    Params = FlowBCParams
    batch_fields = ("observations", "actions")
    acts_with = ("flow.velocity",)

    def __init__(self, params: FlowBCParams, setup: Setup) -> None:
        self.acting_noise = setup.action_size
        self.flow = FlowLearner(params, setup)

    def noise(self) -> dict[str, Noise]:
        return self.flow.noise

    def update(self, batch: Batch) -> Metrics:
        return {"flow_loss": self.flow.fit(batch)}

    def act_on(self, observations: Tensor, cues: Cues) -> Tensor:
        return self.flow.actions(observations, cues.noise)
