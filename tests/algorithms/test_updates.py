"""Whole updates against the papers' equations, written out with plain torch modules and optimisers."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.support.loops import make_loop

STEPS = 6
RATES = {"hp.learning_rate": [1e-2, 3e-3], "train.update_rate": [0.1, 0.3], "train.discount": [0.9, 0.5]}


def plain(network, member, number=0):
    """One copy of one member's network, as `nn.Sequential`."""
    layers, index = [], member * network.flat.shape[1] + number
    for weight, bias in zip(network.parts[::2], network.parts[1::2], strict=True):
        layer = nn.Linear(weight.shape[2], weight.shape[1], device=weight.device)
        layer.load_state_dict({"weight": weight[index], "bias": bias[index, :, 0]})
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def track(targets, onlines, rate):
    for target, online in zip(targets.parameters(), onlines.parameters(), strict=True):
        target.data.lerp_(online.data, rate)


def batches(loop, member):
    for step in range(STEPS):
        b = loop._sampler.batch(step)
        yield b, b.observations[member].T, b.actions[member].T, b.rewards[member], b.next_observations[member].T


def both(critics, observations, actions):
    return torch.stack([critic(torch.cat([observations, actions], dim=1))[:, 0] for critic in critics])


def assert_same(network, member, modules):
    for number, module in enumerate(modules):
        assert_close(plain(network, member, number).state_dict(), module.state_dict(), atol=2e-5, rtol=1e-3)


@pytest.fixture(params=[0, 1])
def member(request):
    return request.param


def test_bc_with_weight_decay(pendulum, member):
    loop = make_loop("bc", pendulum, {"train.seeds": [0, 1], "train.weight_decays": [0, 0.1], **RATES})
    actor = plain(loop.policy.algorithm.actor, member)
    optimizer = torch.optim.Adam(actor.parameters(), RATES["hp.learning_rate"][member], weight_decay=[0, 0.1][member])
    for batch in map(loop._sampler.batch, range(STEPS)):
        descend(optimizer, nn.functional.mse_loss(actor(batch.observations[member].T).tanh(), batch.actions[member].T))
    loop.run(STEPS)
    assert_same(loop.policy.algorithm.actor, member, [actor])


def test_td3_bc(pendulum, member):
    loop = make_loop("td3_bc", pendulum, {"train.seeds": [0, 1], "hp.alpha": [2.5, 0.5], **RATES})
    ours, (rate, tau, gamma) = loop.policy.algorithm.learner, (values[member] for values in RATES.values())
    actor, critics = plain(ours.actor, member), nn.ModuleList(plain(ours.critics, member, n) for n in (0, 1))
    old_actor, old_critics = copy.deepcopy(actor), copy.deepcopy(critics)
    actor_optimizer, critic_optimizer = (torch.optim.Adam(net.parameters(), rate) for net in (actor, critics))
    for batch, s, a, r, s2 in batches(loop, member):
        a2 = (old_actor(s2).tanh() + (0.2 * batch.noise["target"][member].T).clamp(-0.5, 0.5)).clamp(-1, 1)
        y = (r + gamma * both(old_critics, s2, a2).min(0).values).detach()
        descend(critic_optimizer, sum(nn.functional.mse_loss(q, y) for q in both(critics, s, a)))
        if batch.step % 2:
            chosen = actor(s).tanh()
            q = both(critics, s, chosen)[0]
            weight = [2.5, 0.5][member] / q.abs().mean().detach()
            descend(actor_optimizer, -weight * q.mean() + nn.functional.mse_loss(chosen, a))
            track(old_actor, actor, tau)
            track(old_critics, critics, tau)
    loop.run(STEPS)
    assert_same(ours.actor, member, [actor])
    assert_same(ours.critics, member, critics)
    assert_same(ours.target_actor, member, [old_actor])
    assert_same(ours.target_critics, member, old_critics)


def test_iql(pendulum, member):
    own = {"hp.expectile": [0.7, 0.9], "hp.inverse_temperature": [3, 10], "train.total_train_steps": STEPS}
    loop = make_loop("iql", pendulum, {"train.seeds": [0, 1], "hp.actor_decay_steps": STEPS, **own, **RATES})
    ours, (rate, tau, gamma) = loop.policy.algorithm.learner, (values[member] for values in RATES.values())
    expectile, beta = own["hp.expectile"][member], own["hp.inverse_temperature"][member]
    actor, value = plain(ours.actor, member), plain(ours.value, member)
    log_std = torch.zeros(1, device=loop.members.device, requires_grad=True)
    critics = nn.ModuleList(plain(ours.critics, member, n) for n in (0, 1))
    old_critics = copy.deepcopy(critics)
    actor_optimizer = torch.optim.Adam([*actor.parameters(), log_std], rate)
    value_optimizer, critic_optimizer = (torch.optim.Adam(net.parameters(), rate) for net in (value, critics))
    for batch, s, a, r, s2 in batches(loop, member):
        q = both(old_critics, s, a).min(0).values.detach()
        u = q - value(s)[:, 0]
        descend(value_optimizer, ((expectile - (u < 0).float()).abs() * u**2).mean())
        weight = (beta * (q - value(s)[:, 0])).exp().clamp(max=100).detach()
        actor_optimizer.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * batch.step / STEPS)) / 2
        log_density = torch.distributions.Normal(actor(s).tanh(), log_std.exp()).log_prob(a).sum(1)
        descend(actor_optimizer, -(weight * log_density).mean())
        y = (r + gamma * value(s2)[:, 0]).detach()
        descend(critic_optimizer, sum(nn.functional.mse_loss(q, y) for q in both(critics, s, a)))
        track(old_critics, critics, tau)
    loop.run(STEPS)
    assert_same(ours.actor, member, [actor])
    assert_same(ours.value, member, [value])
    assert_same(ours.target_critics, member, old_critics)
    assert_close(ours.log_std.flat[member, 0], log_std.detach())
