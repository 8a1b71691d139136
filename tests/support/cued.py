"""A user's policies with noise or memory, whose every action is known beforehand."""

from dataclasses import dataclass

import torch

from rlx.extend import Algorithm, register


@dataclass(frozen=True, kw_only=True)
class NoParams:
    """It learns nothing."""


class Fixed(Algorithm):
    Params = NoParams
    batch_fields = ("observations",)

    def __init__(self, params, setup):
        self.unused = torch.zeros(len(setup.members), 1)
        self.reset()

    def update(self, batch):
        return {}


@register
class Coin(Fixed):
    """0.8 or -0.8, as its noise falls. With no noise it would give 0."""

    name = "coin"
    acting_noise = 1

    def act_on(self, observations, cues):
        return 0.8 * cues.noise.sign()


@register
class Counter(Fixed):
    """0 at an episode's first step, and 0.1 more at each later one."""

    name = "counter"

    def reset(self):
        self._steps = 0

    def act(self, observations):
        self._steps += 1
        return torch.full_like(observations[:, :1], (self._steps - 1) / 10)


@register
class Echo(Fixed):
    """0.5 at first, and then a twentieth of the last reward, less half of the last action."""

    name = "echo"
    acts_on_rewards = True

    def act_on(self, observations, cues):
        if cues.rewards is None:
            return torch.full_like(observations[:, :1], 0.5)
        return cues.rewards[:, None] / 20 - cues.actions / 2
