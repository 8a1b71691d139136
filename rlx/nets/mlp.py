"""The stacked multilayer perceptron."""

import ctypes
import functools
import itertools
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from rlx.core.members import Members
from rlx.kernel import passes
from rlx.kernel.library import library_for
from rlx.nets.initializers import Initializer, like_linear
from rlx.nets.precision import halved_product, is_halved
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
        self._architecture = passes.Architecture(tuple(sizes), activation, layer_norm)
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
        return self._run(inputs, len(self.flat))

    def each(self, inputs: Tensor) -> Tensor:
        """The same, where each copy has inputs of its own: [member * copy, input, batch]."""
        return self._run(inputs, len(self.parts[0]))

    def _run(self, inputs: Tensor, sets: int) -> Tensor:
        shape = inputs.shape
        # The kernel trusts its arguments, so a wrong shape is left to torch to refuse.
        fits = len(shape) == 3 and shape[0] == sets and shape[1] == self._architecture.sizes[0] and shape[2]
        if fits and (library := self._library(inputs)):
            return passes.run(library, self._architecture, self.parts, inputs, self._in_torch)
        return self._in_torch(inputs)

    def _library(self, inputs: Tensor) -> ctypes.CDLL | None:
        return None if is_halved() and self._depth > 2 else library_for(inputs, self.parts[0])

    def _in_torch(self, inputs: Tensor) -> Tensor:
        inputs = inputs if inputs.shape[0] == self.parts[0].shape[0] else self.for_copies(inputs)
        return self._onward(torch.baddbmm(self.parts[1], self.parts[0], inputs))

    def _onward(self, hidden: Tensor) -> Tensor:
        """The rest of the network, from the first layer's output.

        The first and the last layer stay in float32, since in bfloat16 a value near 300 has a step of 2.
        """
        for layer in range(1, self._depth):
            weights, biases, hidden = (
                self.parts[2 * layer],
                self.parts[2 * layer + 1],
                self._activate(hidden, layer - 1),
            )
            halved = is_halved() and layer < self._depth - 1
            hidden = halved_product(weights, hidden) + biases if halved else torch.baddbmm(biases, weights, hidden)
        return hidden

    def _activate(self, hidden: Tensor, layer: int) -> Tensor:
        if self._layer_norm != "before":
            hidden = self._activation(hidden)
        if self._layer_norm:
            gain, shift = self.parts[2 * (self._depth + layer) :][:2]
            centred = hidden - hidden.mean(dim=1, keepdim=True)
            hidden = torch.addcmul(shift, centred * (centred.square().mean(dim=1, keepdim=True) + 1e-5).rsqrt(), gain)
        return self._activation(hidden) if self._layer_norm == "before" else hidden
