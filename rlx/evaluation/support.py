"""How far each member's actions stray from the data's."""

import numpy as np
import torch
from torch import Tensor

from rlx.data.batches.transitions import Transitions
from rlx.data.chunks import evenly_spaced
from rlx.evaluation.following import actions_at, opening_rows
from rlx.evaluation.policies import StackPolicy
from rlx.nets.inputs import Standardiser

_ASKED, _KNOWN, _NEIGHBOURS = 256, 20_000, 20
_FOLLOWED = 64
"""The first steps of an episode, along which a policy with memory is asked."""
_NEAR = 0.05
"""An action within this share of the range of a logged one is never counted as strange."""


@torch.no_grad()
def support_metrics(policy: StackPolicy, members: int, data: Transitions) -> dict[str, list[float]]:
    """At 256 of the data's states, with distances as a root mean square over actions, in shares of their range.

    `action_gap` is the mean distance from the action logged there. `unsupported` is the share of states at which
    the action lies farther from all those logged in the 20 nearest states than 95% of the data's own do.
    Between discrete actions, the distance is 1 if they differ. Pixels do not say which states are near, so with
    images there are no such measures.
    """
    if policy.units.spaces.images:
        return {}
    rows = data.row_numbers(evenly_spaced(len(data), _KNOWN))
    asked_rows = rows[evenly_spaced(len(rows), _ASKED)]
    if policy.algorithm.has_memory():
        asked_rows = opening_rows(data.dataset, rows, steps=_FOLLOWED, count=2 * _ASKED)
        rows = np.union1d(rows, asked_rows)
    known, units, count = data.at(rows[None], ("observations", "actions")), policy.units, len(rows)
    asked = torch.from_numpy(np.searchsorted(rows, asked_rows)).to(policy.device)
    standardise = Standardiser(units.input_size, policy.device)
    standardise.fit(known.observations)
    states = standardise(known.observations)[0].T
    apart = torch.cdist(states[asked], states).scatter_(1, asked[:, None], -1)  # each state comes first among its own
    nearby = known.actions[0][:, apart.topk(min(count, _NEIGHBOURS + 1), largest=False).indices]
    varied = states.new_tensor([low < high for low, high in zip(units.action_low, units.action_high, strict=True)])

    def distances(actions: Tensor) -> Tensor:
        """[member, action, state] to [member, state, neighbour]."""
        gaps = actions[..., None] - nearby
        if units.spaces.discrete:
            return (gaps[:, 0] != 0).float()
        return ((gaps.square() * varied[:, None, None]).sum(dim=1) / varied.sum().clamp(min=1)).sqrt() / 2

    chosen = distances(actions_at(policy, members, data, asked_rows))
    logged_gaps = distances(known.actions[:, :, asked])[..., min(count - 1, 1) :].amin(dim=2)
    limit = _NEAR if units.spaces.discrete else max(_NEAR, float(logged_gaps.quantile(0.95)))
    return {
        "action_gap": chosen[..., 0].double().mean(dim=1).tolist(),
        "unsupported": (chosen.amin(dim=2) > limit).double().mean(dim=1).tolist(),
    }
