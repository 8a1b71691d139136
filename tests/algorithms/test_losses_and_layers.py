"""The remaining losses and layers against pencil and paper."""

import math

import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close

from rlx.algorithms import bc, bcq, cql, doge, edac, eql, por, rebrac, sql
from rlx.algorithms.components import conservative, losses
from rlx.algorithms.components.losses import evened
from rlx.core.members import Members
from rlx.nets.actors import SquashedGaussian
from rlx.nets.critics import Critics
from rlx.nets.initializers import orthogonal, small_output
from rlx.nets.mlp import MLP

MEMBERS = Members((0, 1), torch.device("cpu"))
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def slope(loss, leaf):
    return torch.autograd.grad(loss.sum(), leaf)[0]


def test_sql_value_loss_and_its_minimum():
    # With Q equally often 0 or 8 and α = 1, only the 8 counts at the minimum: (1 + (8 - v)/2)/2 = 1, so v = 6.
    q, v = tensor([0.0, 8.0]).expand(2, 2), tensor([6.0, 0.0], requires_grad=True)
    loss = sql.value_loss(q, v[:, None].expand(2, 2), alpha=tensor([1.0, 4.0]))
    assert_close(loss, tensor([(0 + 4) / 2 + 6, (1 + 4) / 2 + 0]))
    assert_close(slope(loss, v)[0], tensor(0.0))
    assert_close(sql.actor_weights(tensor([[-1.0, 2.0, 300.0]]), limit=tensor([100.0])), tensor([[0.0, 2.0, 100.0]]))


def test_eql_value_is_a_soft_maximum_and_each_member_has_its_own_guard():
    # The minimum is at v = α log E[exp(Q/α)]: here log((1 + 3)/2).
    q, v = tensor([[0.0, math.log(3)], [100.0, 100.0]]), tensor([math.log(2), 0.0], requires_grad=True)
    loss = eql.value_loss(q, v[:, None].expand(2, 2), alpha=tensor([1.0, 2.0]))
    assert_close(loss, tensor([(1 + math.log(2)) / 1.5, 1.0]))
    assert_close(slope(loss, v), tensor([0.0, math.exp(-5) / 2]))


def test_por_losses():
    values = tensor([[[0.0], [3.0]]]).expand(2, 2, 1)
    loss = por.value_loss(torch.ones(2, 1), values, expectile=tensor([0.5, 0.9]))
    assert_close(loss, tensor([(0.5 * 1 + 0.5 * 4) / 2, (0.9 * 1 + 0.1 * 4) / 2]))
    loss = por.gradient_guide_loss(
        tensor([[2.0, 6.0], [-1.0, -3.0]]), tensor([[-1.0, -3.0], [0.0, 2.0]]), alpha=tensor([5.0, 2.0])
    )
    assert_close(loss, tensor([-5 + 2.0, 2 - 1.0]))


def test_doge_losses_and_multiplier():
    probes = tensor([[3.0, 0.0], [4.0, 1.0]]).view(1, 2, 2, 1)  # (3, 4) and (0, 1): 5 and 1 from the origin
    assert_close(doge.distance_loss(tensor([[[2.0], [2.0]]]), probes, torch.zeros(1, 2, 1)), tensor([(9 + 1) / 2]))
    moved = doge.next_multiplier(tensor([5.0, 1.0, 99.0]), tensor([2.0, -1.0, 1.0]), rate=tensor([0.1, 0.1, 0.1]))
    assert_close(moved, tensor([6.0, 1.0, 100.0]))
    loss = doge.actor_loss(
        tensor([[1.0, 3.0], [-2.0, -2.0]]), tensor([0.5, -1.0]), alpha=tensor([7.5, 1.0]), multiplier=tensor([4.0, 2.0])
    )
    assert_close(loss, tensor([2 - 7.5, -2 + 1.0]))


def test_rebrac_penalties_sum_over_dimensions_and_skip_unknown_next_actions():
    ones, zeros = torch.ones(2, 3, 2), torch.zeros(2, 3, 2)
    value = rebrac.penalised_value(
        torch.full((2, 2), 10.0), ones, zeros, tensor([[1.0, 0.0]] * 2), penalty=tensor([1.0, 0.5])
    )
    assert_close(value, tensor([[7.0, 10.0], [8.5, 10.0]]))
    assert_close(
        rebrac.actor_loss(tensor([[1.0, 3.0], [-4.0, 0.0]]), ones, zeros, penalty=tensor([0.1, 1.0])),
        tensor([-0.7, 4.0]),
    )


def test_edac_penalises_slopes_that_agree():
    agreeing, spread = [[2.0, 0.0], [5.0, 0.0], [1.0, 0.0]], [[1.0, 0.0], [0.0, 3.0], [-2.0, 0.0]]
    assert_close(edac.diversity_loss(tensor([agreeing, spread])[..., None]), tensor([6 / 2, -2 / 2]))


def test_sac_losses():
    log_density, log_temperature = tensor([[1.0, 3.0], [-2.0, 0.0]]), tensor([0.5, -1.0], requires_grad=True)
    loss = losses.soft_actor_loss(tensor([[4.0, 4.0], [0.0, 2.0]]), log_density, temperature=tensor([0.5, 2.0]))
    assert_close(loss, tensor([1 - 4.0, -2 - 1.0]))
    # The first member's entropy, -2, is below the target of -1, so descent raises its temperature.
    loss = losses.temperature_loss(log_temperature, log_density, action_size=1)
    assert_close(slope(loss, log_temperature), tensor([-1.0, 2.0]))


def test_cql_gap_and_its_lagrange_form():
    sampled = tensor([0.0, math.log(3)]).view(1, 1, 2, 1).expand(1, 2, 2, 1)
    density, logged = torch.full((1, 2, 1), math.log(0.5)), tensor([[[1.0], [300.0]]])
    assert_close(conservative.conservative_gap(sampled, density, logged), math.log(8) - tensor([[1.0, 300.0]]))
    assert_close(conservative.conservative_gap(sampled, density, logged, floor=-200), tensor([[math.log(8) - 1, -200]]))
    gap, log_multiplier = tensor([[1.0, 3.0], [0.0, 0.0]]), tensor([math.log(2), 50.0])
    found = conservative.lagrange_penalties(gap, log_multiplier, weight=tensor([5.0, 1.0]), target=tensor([0.8, 1.0]))
    assert_close(found, tensor([[2.0, 22.0], [-1e6, -1e6]]))


def test_discrete_losses():
    logits, choices = tensor([[[0.0], [math.log(3)]]]).expand(2, 2, 1), tensor([[[1]], [[0]]])
    squares = (math.log(0.25) ** 2 + math.log(0.75) ** 2) / 2
    loss = losses.choice_loss(logits, choices, penalty=tensor([0.0, 0.5]))
    assert_close(loss, tensor([-math.log(0.75), -math.log(0.25) + 0.5 * squares]))
    assert_close(cql.discrete_gap(logits, choices), tensor([math.log(4 / 3), math.log(4)]))
    assert_close(losses.huber_loss(tensor([[0.5, 0.5], [3.0, -3.0]]), torch.zeros(2, 2)), tensor([0.125, 2.5]))


def test_bcq_takes_the_best_choice_that_is_likely_enough():
    q, likelihoods = tensor([-3.0, -2.0, -1.0]).view(1, 3, 1), tensor([0.6, 0.3, 0.1]).view(1, 3, 1)
    chosen = bcq.best_allowed(q.expand(3, 3, 1), likelihoods.log().expand(3, 3, 1), threshold=tensor([0.0, 0.3, 0.9]))
    assert chosen.flatten().tolist() == [2, 1, 0]


def test_the_squashed_density_by_hand_and_on_a_bound():
    policy = SquashedGaussian(torch.zeros(1, 1, 1), torch.full((1, 1, 1), math.log(2)))
    action, log_density = policy.sample(torch.full((1, 1, 1), 0.5))
    expected = tensor([[-0.125 - math.log(2) - LOG_ROOT_TWO_PI - math.log(1 - math.tanh(1) ** 2)]])
    assert_close(
        (action.item(), log_density, policy.log_density(action)), (math.tanh(1), expected, expected), atol=1e-5, rtol=0
    )
    zero = torch.zeros(1, 1, 1)
    assert_close(bc.likelihood_loss(zero, zero, zero), tensor([-1.5 + LOG_ROOT_TWO_PI]))
    # An action on its bound is one more unit from the mean, here with σ = e².
    on_bound = 0.5 / math.e**4 + 2 + LOG_ROOT_TWO_PI
    assert bc.likelihood_loss(zero, zero + 10, zero + 1).item() == pytest.approx(on_bound, abs=1e-5)


@pytest.mark.parametrize("place", ["before", "after"])
def test_layer_norm_is_torchs(place):
    network, inputs = MLP(MEMBERS, "net", (3, 5, 2), layer_norm=place), torch.randn(2, 3, 4)
    network.flat.add_(torch.randn_like(network.flat) / 3)
    first, first_bias, last, last_bias, gain, shift = (part[1].squeeze(-1) for part in network.parts)
    hidden = nn.functional.linear(inputs[1].T, first, first_bias)
    hidden = nn.functional.layer_norm(hidden if place == "before" else hidden.relu(), [5], gain, shift)
    expected = nn.functional.linear(hidden.relu() if place == "before" else hidden, last, last_bias)
    assert_close(network.forward(inputs)[1].T, expected, atol=1e-4, rtol=1e-4)


def test_many_actions_and_slopes_agree_with_plain_calls():
    critics, observations, actions = (
        Critics(MEMBERS, "q", (5, 8, 8, 1), copies=3),
        torch.randn(2, 3, 4),
        torch.randn(2, 2, 6, 4),
    )
    assert_close(critics.at_many(observations, actions)[:, :, 4], critics(observations, actions[:, :, 4]))
    action = actions[:, :, 0].clone().requires_grad_()
    q, slopes = critics.with_slopes(observations, action)
    assert_close(q, critics(observations, action))
    assert_close(slopes[:, 2], slope(critics(observations, action)[:, 2], action))
    assert slopes.requires_grad


def test_starting_weights():
    wide, wide_bias, last, _ = MLP(MEMBERS, "net", (3, 5, 2), start=orthogonal(last_gain=0.1)).parts
    assert_close((wide[0].T @ wide[0], last[0] @ last[0].T), (2 * torch.eye(3), 0.01 * torch.eye(2)))
    assert not wide_bias.any()
    _, bias, last, _ = MLP(MEMBERS, "net", (3, 50, 2), start=small_output(1e-3)).parts
    assert (bias == 0.1).all()
    assert 9e-4 < last.abs().max() <= 1e-3


def test_evening_weighs_each_row_by_its_variance():
    log_std = tensor([[[0.0, math.log(3) / 2]]], requires_grad=True)
    found = evened(tensor([[[2.0, 2.0]]]), log_std)
    assert_close(found, tensor([[[1.0, 3.0]]]))
    assert not found.requires_grad
