"""An algorithm of a user's own that learns nothing: each member holds one action."""

from dataclasses import dataclass

from rlx.extend import Algorithm, PerMember, register


@dataclass(frozen=True, kw_only=True)
class HoldingParams:
    """Hold the action still."""

    level: PerMember = 0.0
    hidden_sizes: tuple[int, ...] = ()


@register
class Holding(Algorithm):
    name = "holding"
    Params = HoldingParams
    batch_fields = ("observations",)

    def __init__(self, params, setup):
        self.level = setup.members.values(params.level)

    def update(self, batch):
        return {}

    def act(self, observations):
        return self.level[:, None, None] + 0 * observations[:, :1]


@register
class Leaning(Holding):
    """For CartPole: at a level of 1 it pushes toward the side that the pole falls to, and at -1 away."""

    discrete = True

    def act(self, observations):
        return (self.level[:, None, None] * (observations[:, 2:3] + observations[:, 3:4]) > 0).long()
