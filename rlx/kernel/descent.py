"""Adam's step in the kernel."""

import ctypes

import torch
from torch import Tensor

from rlx.kernel.library import Descent, addresses


def adam_step(
    library: ctypes.CDLL,
    weights: Tensor,
    gradients: list[Tensor],
    moments: tuple[Tensor, Tensor],
    steps: float,
    rate: Tensor,
    decay: Tensor | None,
    target: tuple[Tensor, Tensor] | None,
) -> None:
    """Step `weights`, [member, copy, parameter], in place, and then a `target` toward them at its rate.

    `gradients` are consecutive pieces of each network's gradient. The rates and the decay are [member].
    """
    members, copies, parameters = weights.shape
    count, gradients = members * copies, [gradient.contiguous() for gradient in gradients]
    sizes = [gradient.numel() // count for gradient in gradients]
    follower, target_rate = (target[0], target[1].float().contiguous()) if target else (None, None)
    fits = follower is None or (follower.shape, follower.stride()) == (weights.shape, weights.stride())
    scalars = rate, decay, target_rate
    if not fits or sum(sizes) != parameters or any(each is not None and each.shape != (members,) for each in scalars):
        raise ValueError("Adam's rates must have a value for each member, and its target the network's shape.")
    places = [None if tensor is None else tensor.data_ptr() for tensor in (weights, follower, *moments, *scalars)]
    descent = Descent(*places, weights.stride(0) // copies, steps, count, copies)
    library.rlx_adam(ctypes.byref(descent), addresses(gradients), (ctypes.c_int64 * len(sizes))(*sizes), len(sizes))
    torch.autograd.graph.increment_version([weights] if follower is None else [weights, follower])
