"""Networks for a step's reward and cost, which a user's function cannot give with a gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlx.core.members import Members
from rlx.core.state import Stateful
from rlx.nets.inputs import Standardiser
from rlx.nets.mlp import MLP


class Payoff(Stateful):
    """One for each model. Its outputs are the reward, and the cost other than that of `data.limits`."""

    def __init__(
        self, members: Members, features: int, readings: int, hidden_sizes: Sequence[int], models: int
    ) -> None:
        self.network = MLP(
            members, "payoff", (features + readings + 1, *hidden_sizes, 2), copies=models, activation="silu"
        )
        self.inputs = Standardiser(features + readings + 1, members.device)
        self.targets = Standardiser(2, members.device)
        self.limits = torch.tensor([-1e30, 1e30], device=members.device)[None, :, None, None].repeat(1, 1, 2, 1)
        """The least and the most of each output in the log."""

    def steps(self, features: Tensor, readings: Tensor, terminals: Tensor) -> Tensor:
        """The inputs. A log may lack the readings after a terminal, so those are never shown.

        Shapes: features, readings [model, feature, row]; terminals [model, row], each a flag or a chance.
        """
        ended = terminals[:, None]
        return torch.cat([features, readings * (1 - ended), ended], dim=1)

    def standard(self, steps: Tensor) -> Tensor:
        """The standardised outputs of the first so many models. Shape: [model, 2, row]."""
        return self.network.first_of(len(steps)).each(self.inputs(steps))

    def __call__(self, features: Tensor, readings: Tensor, terminals: Tensor) -> tuple[Tensor, Tensor]:
        """The rewards and the costs, each [model, row]. Neither is ever better than the log's best."""
        outputs = self.targets.undo(self.standard(self.steps(features, readings, terminals)))
        rewards, costs = outputs.unbind(1)
        return rewards.minimum(self.limits[0, 1, 0]), costs.maximum(self.limits[0, 0, 1])
