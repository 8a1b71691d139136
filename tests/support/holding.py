"""An algorithm of a user's own that learns nothing: each member holds one action."""

from dataclasses import dataclass

from rlx.extend import Algorithm, PerMember, register


@dataclass(frozen=True, kw_only=True)
class HoldingParams:
    """Hold the action still."""

    level: PerMember = 0.0
    slope: PerMember = 0.0
    """Of the action on the first reading, both scaled."""
    hidden_sizes: tuple[int, ...] = ()


@register
class Holding(Algorithm):
    name = "holding"
    Params = HoldingParams
    batch_fields = ("observations",)

    def __init__(self, params, setup):
        self.level, self.slope = setup.members.values(params.level), setup.members.values(params.slope)
        self._actions = setup.action_size

    def update(self, batch):
        return {}

    def act(self, observations):
        actions = self.level[:, None, None] + self.slope[:, None, None] * observations[:, :1]
        return actions.expand(-1, self._actions, -1)


@register
class Leaning(Holding):
    """For CartPole: at a level of 1 it pushes toward the side that the pole falls to, and at -1 away."""

    discrete = True

    def act(self, observations):
        return (self.level[:, None, None] * (observations[:, 2:3] + observations[:, 3:4]) > 0).long()
