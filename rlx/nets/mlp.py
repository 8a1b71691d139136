"""The stacked multilayer perceptron."""

import functools
import itertools
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from rlx.core.members import Members
from rlx.nets.initializers import Initializer, like_linear
from rlx.nets.weights import Weights

_ACTIVATIONS = {"relu": torch.relu_, "silu": torch.nn.functional.silu, "tanh": torch.tanh_}


class MLP(Weights):
    """Hidden layers, ReLU by default, with a linear output.

    Activations are [member, feature, batch], because batched products with a narrow output layer are
    several times faster that way round.
    """

    def __init__(
        self,
        members: Members,
        name: str,
        sizes: Sequence[int],
        *,
        copies: int = 1,
        start: Initializer = like_linear,
        layer_norm: Literal["before", "after"] | None = None,
        activation: Literal["relu", "silu", "tanh"] = "relu",
    ) -> None:
        """`name` picks the random stream. `sizes` run from input to output. `layer_norm` is placed by each ReLU."""
        self._layer_norm, self._depth = layer_norm, len(sizes) - 1
        self._activation = _ACTIVATIONS[activation]
        initial: list[Tensor] = []
        for layer, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            sample = functools.partial(start, shape=(copies, outputs, inputs), last=layer == self._depth - 1)
            initial += members.draw(f"{name}/{layer}", sample).split([inputs, 1], dim=3)
        for size in sizes[1:-1] if layer_norm else ():
            gain = torch.ones(len(members), copies, size, 1, device=members.device)
            initial += [gain, torch.zeros_like(gain)]
        super().__init__(initial)

    def for_copies(self, inputs: Tensor) -> Tensor:
        """[member, ...] to [member * copy, ...]."""
        copies = self.flat.shape[1]
        return inputs if copies == 1 else inputs.repeat_interleave(copies, dim=0)

    def forward(self, inputs: Tensor) -> Tensor:
        """[member, input, batch] to [member * copy, output, batch]."""
        return self.each(self.for_copies(inputs))

    def each(self, inputs: Tensor) -> Tensor:
        """The same, where each copy has inputs of its own: [member * copy, input, batch]."""
        return self.onward(torch.baddbmm(self.parts[1], self.parts[0], inputs))

    def onward(self, hidden: Tensor) -> Tensor:
        """The rest of the network, from the first layer's output."""
        for layer in range(1, self._depth):
            hidden = torch.baddbmm(self.parts[2 * layer + 1], self.parts[2 * layer], self._activate(hidden, layer - 1))
        return hidden

    def _activate(self, hidden: Tensor, layer: int) -> Tensor:
        if self._layer_norm != "before":
            hidden = self._activation(hidden)
        if self._layer_norm:
            gain, shift = self.parts[2 * (self._depth + layer) :][:2]
            centred = hidden - hidden.mean(dim=1, keepdim=True)
            hidden = torch.addcmul(shift, centred * (centred.square().mean(dim=1, keepdim=True) + 1e-5).rsqrt(), gain)
        return self._activation(hidden) if self._layer_norm == "before" else hidden
