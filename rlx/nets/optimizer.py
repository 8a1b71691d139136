"""Adam with a learning rate for each member."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from rlx.core.state import Stateful
from rlx.nets.weights import Weights


class Adam(Stateful):
    """Steps one or more networks on one loss. `learning_rate` and `weight_decay` are [member]."""

    def __init__(
        self, *networks: Weights, learning_rate: Tensor, weight_decay: Tensor, max_norm: Tensor | None = None
    ) -> None:
        """With `max_norm`, each member's whole gradient is scaled down to at most that norm."""
        self.networks = networks
        self.editors: Sequence[Callable[[Weights, Tensor], None]] = ()
        """Each may change a network's gradient, in place, before it is used."""
        self._max_norm = max_norm
        self._learning_rate = learning_rate[:, None, None]
        self._weight_decay = weight_decay[:, None, None] if weight_decay.any() else None
        self._leaves = [part for network in networks for part in network.parts]
        self._gradients = [torch.zeros_like(network.flat) for network in networks]
        self._changes = [torch.zeros_like(network.flat) for network in networks]
        self._means = [torch.zeros_like(network.flat) for network in networks]
        self._squares = [torch.zeros_like(network.flat) for network in networks]
        self._steps = learning_rate.new_zeros(len(learning_rate))

    def state(self) -> dict[str, Tensor]:
        means = {f"mean{index}": mean for index, mean in enumerate(self._means)}
        squares = {f"square{index}": square for index, square in enumerate(self._squares)}
        return {"steps": self._steps, **means, **squares}

    def step(
        self, loss: Tensor, *, rate_scale: Tensor | None = None, retain_graph: bool = False, also: Sequence[Tensor] = ()
    ) -> list[Tensor]:
        """Descend `loss`, of shape [member]. `rate_scale` multiplies the learning rate for this step.

        The result is the loss's gradient for each tensor in `also`, from the same backward pass.
        """
        # A sum, since a mean would make each member's gradient depend on how many there are.
        pieces = iter(torch.autograd.grad(loss.sum(), [*self._leaves, *also], retain_graph=retain_graph))
        for network, gradient, change in zip(self.networks, self._gradients, self._changes, strict=True):
            torch.cat([next(pieces).flatten(1) for _ in network.parts], dim=1, out=gradient.flatten(0, 1))
            if self._weight_decay is not None and network.decays:
                gradient.addcmul_(network.flat, self._weight_decay)
            for edit in self.editors:
                edit(network, gradient)
            change.zero_()
        if self._max_norm is not None:
            norm = torch.cat([gradient.flatten(1) for gradient in self._gradients], dim=1).norm(dim=1)
            for gradient in self._gradients:
                gradient *= (self._max_norm / (norm + 1e-6)).clamp(max=1)[:, None, None]
        # The fused kernel takes one rate. Run at rate 1 on zeros, it gives the step for each member to scale.
        steps = [self._steps[0].clone() for _ in self.networks]
        adam(
            self._changes, self._gradients, self._means, self._squares, [], steps,
            fused=True, amsgrad=False, beta1=0.9, beta2=0.999, lr=1.0, weight_decay=0.0, eps=1e-8, maximize=False,
        )  # fmt: skip
        self._steps += 1
        rate = self._learning_rate if rate_scale is None else self._learning_rate * rate_scale
        for network, change in zip(self.networks, self._changes, strict=True):
            network.flat.addcmul_(change, rate)
        return list(pieces)


def cosine_decay(steps: int | None, total_steps: int) -> Callable[[Tensor], Tensor]:
    """From a run's progress to a factor that falls from 1 to 0 over `steps`, or over the run if that is longer.

    Without `steps`, it stays at 1.
    """
    turn = math.pi * min(1, total_steps / steps) if steps else 0
    return lambda progress: 0.5 + 0.5 * torch.cos(turn * progress)
