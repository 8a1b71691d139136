"""Losses that several algorithms share. Each returns one value for each member."""

from torch import Tensor
from torch.nn import functional


def critic_loss(q: Tensor, target: Tensor) -> Tensor:
    """L = Σᵢ E[(Qᵢ - y)²].

    Shapes: q [member, critic, batch]; target (y) [member, batch].
    """
    return (q - target.detach()[:, None]).square().mean(dim=2).sum(dim=1)


def cloning_loss(chosen: Tensor, logged: Tensor) -> Tensor:
    """L = E[(π(s) - a)²], a mean over action dimensions too.

    Shapes: both [member, action, batch].
    """
    return (chosen - logged).square().mean(dim=(1, 2))


def evened(log_densities: Tensor, log_std: Tensor) -> Tensor:
    """Each log density times sg(σ² / E σ²), which is β-NLL with β = 1 (Seitzer et al. 2022).

    Otherwise the rows that are easy, such as those whose action lies on a bound, get a tiny σ and nearly all of the
    gradient. Shapes: both and the result [member, action, batch].
    """
    variance = (2 * log_std.detach()).exp()
    return log_densities * variance / variance.mean(dim=2, keepdim=True)


def normalised_value(q: Tensor) -> Tensor:
    """E[Q] / sg(E|Q|), which frees a policy loss from the scale of the rewards.

    Shape: q [member, batch].
    """
    return q.mean(dim=1) / q.detach().abs().mean(dim=1).clamp(min=1e-8)


def weighted_likelihood_loss(log_density: Tensor, weights: Tensor) -> Tensor:
    """L = -E[sg(w) log π(a|s)].

    Shapes: both [member, batch].
    """
    return -(weights.detach() * log_density).mean(dim=1)


def exponential_weights(advantage: Tensor, *, inverse_temperature: Tensor, limit: Tensor) -> Tensor:
    """w = min(exp(β u), limit).

    Shapes: advantage (u) and result [member, batch]; the others [member].
    """
    return (inverse_temperature[:, None] * advantage.detach()).exp().minimum(limit[:, None])


def expectile_loss(target: Tensor, v: Tensor, *, expectile: Tensor) -> Tensor:
    """Fit V to an expectile of its target (Kostrikov et al. 2021, eq. 5).

        L = E[ |τ - 1(u < 0)| u² ],   u = target - V(s)

    Shapes: target, v [member, batch]; expectile (τ) [member].
    """
    gap = target.detach() - v
    tau = expectile[:, None]
    return (tau.where(gap >= 0, 1 - tau) * gap.square()).mean(dim=1)


def smoothed_actions(actions: Tensor, noise: Tensor, *, std: Tensor, limit: Tensor) -> Tensor:
    """TD3's target action: a' = clip(π̄(s') + clip(σ ε, -c, c), -1, 1).

    Shapes: actions, noise (ε) and result [member, action, batch]; std (σ), limit (c) [member].
    """
    limit = limit[:, None, None]
    return (actions + (std[:, None, None] * noise).clamp(-limit, limit)).clamp(-1, 1)


def soft_actor_loss(q: Tensor, log_density: Tensor, *, temperature: Tensor) -> Tensor:
    """SAC's: L = E[sg(α) log π(ã|s) - Q(s, ã)].

    Shapes: q, log_density [member, batch]; temperature (α) [member], or one for each row.
    """
    return (temperature.detach().view(len(q), -1) * log_density - q).mean(dim=1)


def temperature_loss(log_temperature: Tensor, log_density: Tensor, *, action_size: int) -> Tensor:
    """SAC's: L = -E[log α · sg(log π(ã|s) - A)], which holds the entropy near -A.

    Shapes: log_temperature [member], or one for each row; log_density [member, batch].
    """
    return -(log_temperature.view(len(log_density), -1) * (log_density.detach() - action_size)).mean(dim=1)


def choice_loss(logits: Tensor, choices: Tensor, *, penalty: Tensor) -> Tensor:
    """L = cross-entropy + β mean(ℓ²), where ℓ are the log-probabilities, as in d3rlpy.

    Shapes: logits [member, choice, batch]; choices [member, 1, batch]; penalty (β) [member].
    """
    log_probabilities = logits.log_softmax(dim=1)
    taken = log_probabilities.gather(1, choices)
    return penalty * log_probabilities.square().mean(dim=(1, 2)) - taken.mean(dim=(1, 2))


def huber_loss(q: Tensor, target: Tensor) -> Tensor:
    """L = E[u²/2 where |u| < 1, else |u| - 1/2], with u = Q - y.

    Shapes: both [member, batch].
    """
    return functional.huber_loss(q, target.detach(), reduction="none").mean(dim=1)
