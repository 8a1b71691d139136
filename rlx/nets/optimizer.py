"""Adam with a learning rate for each member."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from rlx.core.state import Stateful
from rlx.kernel.descent import adam_step
from rlx.kernel.library import library_for
from rlx.kernel.passes import only_for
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
        self._learning_rate = learning_rate.contiguous()
        self._weight_decay = weight_decay.contiguous() if weight_decay.any() else None
        self._leaves = [part for network in networks for part in network.parts]
        self._means, self._squares = self._zeros(), self._zeros()
        self._steps = learning_rate.new_zeros(len(learning_rate))

    def _zeros(self) -> list[Tensor]:
        return [network.flat.new_zeros(network.flat.shape) for network in self.networks]

    def state(self) -> dict[str, Tensor]:
        means = {f"mean{index}": mean for index, mean in enumerate(self._means)}
        squares = {f"square{index}": square for index, square in enumerate(self._squares)}
        return {"steps": self._steps, **means, **squares}

    def step(
        self,
        loss: Tensor,
        *,
        rate_scale: Tensor | None = None,
        retain_graph: bool = False,
        also: Sequence[Tensor] = (),
        target: tuple[Weights, Tensor] | None = None,
    ) -> list[Tensor]:
        """Descend `loss`, of shape [member]. `rate_scale` multiplies the learning rate for this step.

        A `target`, with its rate, then tracks the first network. The result is the loss's gradient for each tensor
        in `also`, from the same backward pass.
        """
        asked = [*self._leaves, *also]
        with only_for(asked):  # a sum, since a mean would make each member's gradient depend on how many there are
            found = iter(torch.autograd.grad(loss.sum(), asked, retain_graph=retain_graph))
        pieces = [[next(found) for _ in network.parts] for network in self.networks]
        decays = [self._weight_decay if network.decays else None for network in self.networks]
        rate = self._learning_rate if rate_scale is None else self._learning_rate * rate_scale.flatten()
        library = library_for(rate, self.networks[0].flat)
        if self.editors or self._max_norm is not None or not library:
            pieces, decays = [[whole] for whole in self._whole_gradients(pieces, decays)], [None] * len(decays)
        self._steps += 1
        if library:
            steps = self._steps.tolist()[0]
            for index, network in enumerate(self.networks):
                moments = self._means[index], self._squares[index]
                follower = (target[0].flat, target[1]) if target and index == 0 else None
                adam_step(library, network.flat, pieces[index], moments, steps, rate, decays[index], follower)
            if target:
                self.networks[0].followed_by(target[0])
        else:
            self._step_in_torch([whole for (whole,) in pieces], rate)
            if target:
                target[0].track(self.networks[0], target[1])
        return list(found)

    def _whole_gradients(self, pieces: list[list[Tensor]], decays: list[Tensor | None]) -> list[Tensor]:
        """Each network's gradient in the shape of its `flat`: decayed, edited and clipped."""
        gradients = []
        for network, own, decay in zip(self.networks, pieces, decays, strict=True):
            gradients.append(torch.cat([piece.flatten(1) for piece in own], dim=1).view(network.flat.shape))
            if decay is not None:
                gradients[-1].addcmul_(network.flat, decay[:, None, None])
            for edit in self.editors:
                edit(network, gradients[-1])
        if self._max_norm is not None:
            norm = torch.cat([gradient.flatten(1) for gradient in gradients], dim=1).norm(dim=1)
            for gradient in gradients:
                gradient *= (self._max_norm / (norm + 1e-6)).clamp(max=1)[:, None, None]
        return gradients

    def _step_in_torch(self, gradients: list[Tensor], rate: Tensor) -> None:
        """Torch's fused step takes one rate. Run at rate 1 on zeros, it gives the change for each member to scale."""
        changes, steps = self._zeros(), [self._steps[0] - 1 for _ in self.networks]
        adam(
            changes, gradients, self._means, self._squares, [], steps,
            fused=True, amsgrad=False, beta1=0.9, beta2=0.999, lr=1.0, weight_decay=0.0, eps=1e-8, maximize=False,
        )  # fmt: skip
        for network, change in zip(self.networks, changes, strict=True):
            network.flat.addcmul_(change, rate[:, None, None])


def cosine_decay(steps: int | None, total_steps: int) -> Callable[[Tensor], Tensor]:
    """From a run's progress to a factor that falls from 1 to 0 over `steps`, or over the run if that is longer.

    Without `steps`, it stays at 1.
    """
    turn = math.pi * min(1, total_steps / steps) if steps else 0
    return lambda progress: 0.5 + 0.5 * torch.cos(turn * progress)
