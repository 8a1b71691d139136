"""The stacked multilayer perceptron."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from rlx.core.design import Activation
from rlx.core.errors import ConfigError
from rlx.core.members import Members
from rlx.kernel import passes
from rlx.kernel.library import library_for
from rlx.nets.initializers import Initializer, like_linear
from rlx.nets.modules import StackedModule, WithModules
from rlx.nets.precision import halved_product, is_halved

_ACTIVATIONS = {"relu": torch.relu_, "silu": torch.nn.functional.silu, "tanh": torch.tanh_}


def _on_rows(
    members: Members, name: str, make: Callable[[], torch.nn.Module], inputs: int, outputs: int | None, copies: int
) -> StackedModule:
    """A module from rows of inputs to rows of outputs."""
    module = StackedModule(members, name, make, [torch.linspace(-1, 1, 3 * inputs).view(3, inputs)], copies)
    if module.output_shape != (3, outputs or module.output_shape[-1]):
        raise ConfigError(
            f"The module for {name} must turn [3, {inputs}] into [3, {outputs or 'features'}], but gives "
            f"{list(module.output_shape)}."
        )
    return module


class MLP(WithModules):
    """Hidden layers, ReLU by default, with a linear output. Every network of an agent is built here.

    So this is where `members.design` may change the activation and the layer norm, put an encoder first, or put a
    module in the layers' place. Activations are [member, feature, batch], because batched products with a narrow
    output layer are several times faster that way round.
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
        activation: Activation = "relu",
    ) -> None:
        """`name` picks the random stream. `sizes` run from input to output. `layer_norm` is placed by each ReLU."""
        design, modules, sizes = members.design, {}, list(sizes)
        activation = design.activation or activation
        if design.layer_norm is not None:
            layer_norm = (layer_norm or "before") if design.layer_norm else None
        self._observed = design.observation_size
        if design.encoder and sizes[0] >= self._observed:
            make = functools.partial(design.encoder, self._observed)
            modules["encoder"] = _on_rows(members, f"{name}/encoder", make, self._observed, None, copies)
            sizes[0] += modules["encoder"].output_shape[1] - self._observed
        if design.network:
            make = functools.partial(design.network, sizes[0], sizes[-1])
            modules["network"], sizes = _on_rows(members, name, make, sizes[0], sizes[-1], copies), sizes[:1]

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
        self._hold(initial, modules)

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
        if "encoder" in self.modules:
            return self._encoded(inputs[:, : self._observed], inputs[:, self._observed :])
        return self._layers(inputs, sets)

    def _encoded(self, observations: Tensor, others: Tensor) -> Tensor:
        features = self._through("encoder", observations.mT).mT
        others = others if others.shape[0] == features.shape[0] else self.for_copies(others)
        return self._layers(torch.cat([features, others], dim=1), features.shape[0])

    def _layers(self, inputs: Tensor, sets: int) -> Tensor:
        if "network" in self.modules:
            return self._through("network", inputs.mT).mT.contiguous()
        shape = inputs.shape
        # The kernel trusts its arguments, so a wrong shape is left to torch to refuse.
        fits = len(shape) == 3 and shape[0] == sets and shape[1] == self._architecture.sizes[0] and shape[2]
        if fits and (library := self._library(inputs)):
            return passes.run(library, self._architecture, self.parts[: self._own], inputs, self._in_torch)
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
