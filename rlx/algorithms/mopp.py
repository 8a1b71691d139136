"""MOPP (Zhan, Zhu and Xu 2021): planning in the learned dynamics, near the data's behaviour."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics, Setup
from rlx.algorithms.registry import register
from rlx.core.errors import DataError
from rlx.core.settings import NonNegative, PerMember, Positive, Range
from rlx.data.batches.sampling import Batch
from rlx.nets.inputs import apart, side_by_side

_MAX_COLUMNS = 20_000
"""Actions scored side by side, for each member."""


@dataclass(frozen=True, kw_only=True)
class MOPPParams:
    """MOPP: no actor; at each step, try plans in the learned dynamics and average the best."""

    horizon: Annotated[int, Range(at_least=1, at_most=1000)] = 4
    """H, the steps of a plan."""
    candidates: Annotated[int, Range(at_least=1, at_most=100_000)] = 100
    """N, the plans that are tried."""
    proposals: Annotated[int, Range(at_least=1, at_most=1000)] = 10
    """Actions drawn at each step of a plan, of which Q picks the best."""
    exploration: Positive = 0.6
    """σ. The behaviour model's deviations are rescaled so that this is the largest; actions range over [-1, 1]."""
    inverse_temperature: NonNegative = 0.9
    """κ. Plans are averaged with the weights softmax(κ × return)."""
    smoothing: Annotated[PerMember, Range(at_least=0, below=1)] = 0.0
    """β, the weight of the previous step's plan. Above 0, call the policy's reset() before each episode."""
    tolerance: Positive = 1.0
    """A plan is dropped where the elites disagree by this many times what 90% of the data stays below."""


def plan_weights(returns: Tensor, disagreement: Tensor, *, threshold: Tensor, inverse_temperature: Tensor) -> Tensor:
    """softmax(κR) over the plans that never pass the threshold or, if under 20% are left, the 20% most agreed on.

    Shapes: returns and result [member, row, plan]; disagreement [step, member, row, plan]; the others [member].
    """
    fewest = math.ceil(returns.shape[2] / 5)
    safe = disagreement.amax(dim=0) <= threshold[:, None, None]
    agreed = disagreement.sum(dim=0).argsort(dim=2, stable=True).argsort(dim=2) < fewest
    kept = safe.where(safe.sum(dim=2, keepdim=True) >= fewest, agreed)
    return (inverse_temperature[:, None, None] * returns).masked_fill(~kept, -torch.inf).softmax(dim=2)


@register
class MOPP(Algorithm):
    name = "mopp"
    Params = MOPPParams
    phases = ("d", "b", "q")
    plans = True
    reward_scaling = "step_return_range"
    presets = {
        f"hopper-{quality}": {
            "hp.horizon": horizon,
            "hp.inverse_temperature": inverse_temperature,
            "hp.exploration": exploration,
            "data.reward_scaling": "none",
        }
        for quality, horizon, inverse_temperature, exploration in (
            ("medium", 4, 0.3, 0.25),
            ("medium-replay", 4, 0.3, 0.6),
            ("medium-expert", 10, 3, 0.4),
        )
    }

    def __init__(self, params: MOPPParams, setup: Setup) -> None:
        values, self._params = setup.members.values, params
        self._ensemble, self._behavior, self._q = (setup.models[name] for name in self.phases)
        self._exploration, self._smoothing = values(params.exploration), values(params.smoothing)
        self._tolerance = values(params.tolerance)
        self._inverse_temperature = values(params.inverse_temperature) * setup.reward_scale
        self._plan: Tensor | None = None
        shape = (params.horizon + 1, setup.action_size, params.proposals, 1, params.candidates)
        self.draws = setup.members.normal("proposals", 0, shape)
        """The same at every step, so that the policy is a function of what it has seen."""

    def update(self, batch: Batch) -> Metrics:
        raise TypeError("A planner makes no updates.")

    def reset(self) -> None:
        self._plan = None

    def act(self, observations: Tensor) -> Tensor:
        rows, params = observations.shape[2], self._params
        if self._plan is not None and self._plan.shape[3] != rows:
            raise DataError("This policy keeps a plan for each row. Call reset() before giving it another number.")
        size = max(1, _MAX_COLUMNS // (params.candidates * params.proposals))
        parts = (slice(first, first + size) for first in range(0, rows, size))
        plans = [
            self._search(observations[..., part], None if self._plan is None else self._plan[..., part])
            for part in parts
        ]
        plan = torch.cat(plans, dim=3)
        if self._smoothing.any():
            self._plan = torch.cat([plan[1:], plan[-1:]])
        return plan[0]

    def _proposals(self, observations: Tensor, depth: int, exploration: Tensor | None) -> tuple[Tensor, Tensor]:
        """Actions from the behaviour model, as [member, action, proposal, column], and the Q of each."""
        members, candidates = len(observations), self._params.candidates
        mean, log_std = (apart(part[0], members) for part in self._behavior(side_by_side(observations)))
        std = log_std.exp()
        if exploration is not None:
            std = std * exploration[:, None, None] / std.amax(dim=1, keepdim=True)
        mean, std = (part.unflatten(2, (1, -1, candidates)) for part in (mean, std))
        actions = (mean + std * self.draws[:, depth]).clamp(-1, 1).flatten(3)
        states = observations[:, :, None].expand(-1, -1, actions.shape[2], -1)
        q = self._q(side_by_side(states.flatten(2)), side_by_side(actions.flatten(2))).amin(dim=1)
        return actions, q.view(members, *actions.shape[2:])

    def _search(self, observations: Tensor, earlier: Tensor | None) -> Tensor:
        """The new plan, shaped as the earlier one: [step, member, action, row]."""
        params, ensemble, rows = self._params, self._ensemble, observations.shape[2]
        observations = observations.repeat_interleave(params.candidates, dim=2)
        returns, alive = torch.zeros_like(observations[:, 0]), torch.ones_like(observations[:, 0])
        numbers = torch.arange(params.candidates, device=observations.device).repeat(rows)
        taken, disagreement = [], []
        for depth in range(params.horizon):
            proposals, q = self._proposals(observations, depth, self._exploration)
            actions = proposals.take_along_dim(q.argmax(dim=1)[:, None, None], dim=2)[:, :, 0]
            if earlier is not None:
                planned = earlier[depth].repeat_interleave(params.candidates, dim=2)
                actions = actions.lerp(planned, self._smoothing[:, None, None])
            prediction = ensemble.predict(observations, actions)
            outcome = prediction.mean.take_along_dim(((numbers + depth) % ensemble.elites)[None, None, None], dim=1)[
                :, 0
            ]
            outcome[:, -1] = prediction.mean[:, :, -1].mean(dim=1)
            observations, rewards = ensemble.advance(observations, actions, outcome)
            taken.append(actions)
            disagreement.append(prediction.disagreement() * (alive > 0.5))
            returns, alive = returns + alive * rewards, alive * prediction.continues.mean(dim=1)
        returns = returns + alive * self._proposals(observations, params.horizon, None)[1].mean(dim=1)

        by_row = (rows, params.candidates)
        weights = plan_weights(
            returns.unflatten(-1, by_row),
            torch.stack(disagreement).unflatten(-1, by_row),
            threshold=self._tolerance * ensemble.usual_disagreement,
            inverse_temperature=self._inverse_temperature,
        )
        return (torch.stack(taken).unflatten(-1, by_row) * weights[:, None]).sum(dim=-1)
