"""Each loss against pencil and paper. The members differ, so that mixing them fails."""

import math

import torch
from torch import tensor
from torch.testing import assert_close

from rlx.algorithms import td3_bc
from rlx.algorithms.components import losses
from rlx.nets.actors import gaussian_log_density
from rlx.nets.optimizer import cosine_decay


def test_critic_loss_adds_the_critics_mean_squared_errors():
    q = tensor([[[1.0, 3.0], [0.0, 0.0]], [[2.0, 2.0], [4.0, 0.0]]])
    target = tensor([[1.0, 1.0], [2.0, 2.0]], requires_grad=True)
    loss = losses.critic_loss(q, target)
    assert_close(loss, tensor([(0 + 4) / 2 + (1 + 1) / 2, 0 + (4 + 4) / 2]))
    assert not loss.requires_grad


def test_cloning_loss_is_a_mean_over_action_dimensions():
    chosen = tensor([[[1.0], [0.0]], [[0.5], [0.5]]])
    assert_close(losses.cloning_loss(chosen, torch.zeros(2, 2, 1)), tensor([0.5, 0.25]))


def test_expectile_loss_is_least_at_the_expectile_of_a_fair_coin():
    # With Q equally often 0 or 1, 2L = τ(1 - v)² + (1 - τ)v², which is least at v = τ.
    tau = tensor([0.5, 0.7, 0.9])
    v = tau.clone().requires_grad_()
    loss = losses.expectile_loss(tensor([0.0, 1.0]).expand(3, 2), v[:, None].expand(3, 2), expectile=tau)
    assert_close(loss, tau * (1 - tau) / 2)
    assert_close(torch.autograd.grad(loss.sum(), v)[0], torch.zeros(3))


def test_advantage_weights_are_capped_even_where_exp_overflows():
    advantage = tensor([[0.0, math.log(2), 1000.0]]).expand(2, 3)
    found = losses.exponential_weights(advantage, inverse_temperature=tensor([1.0, 3.0]), limit=tensor([100.0, 5.0]))
    assert_close(found, tensor([[1.0, 2.0, 100.0], [1.0, 5.0, 5.0]]))


def test_weighted_likelihood_loss():
    loss = losses.weighted_likelihood_loss(tensor([[-1.0, -3.0], [2.0, 0.0]]), tensor([[2.0, 1.0], [1.0, 9.0]]))
    assert_close(loss, tensor([2.5, -1.0]))


def test_gaussian_log_density_sums_over_dimensions():
    values, log_std = tensor([[[1.0], [2.0]]]), tensor([[[0.0], [math.log(2)]]])
    expected = -0.5 - 0.5 - math.log(2) - math.log(2 * math.pi)
    assert_close(gaussian_log_density(values, torch.zeros(1, 2, 1), log_std), tensor([[expected]]))


def test_target_noise_is_clipped_and_then_the_action():
    actions, noise = tensor([[[0.0, 0.0, 0.9]]]).expand(2, 1, 3), tensor([[[1.0, -10.0, 1.0]]]).expand(2, 1, 3)
    found = losses.smoothed_actions(actions, noise, std=tensor([0.2, 0.05]), limit=tensor([0.5, 0.3]))
    assert_close(found, tensor([[[0.2, -0.5, 1.0]], [[0.05, -0.3, 0.95]]]))


def test_td3_bc_scales_each_members_q_by_its_own_size_and_takes_no_gradient_through_that():
    q = tensor([[1.0, 3.0], [-100.0, 300.0]], requires_grad=True)
    loss = td3_bc.actor_loss(q, torch.full((2, 3, 2), 0.5), torch.zeros(2, 3, 2), alpha=tensor([2.5, 1.0]))
    assert_close(loss, tensor([0.25 - 2.5 * 2 / 2, 0.25 - 100 / 200]))
    assert_close(torch.autograd.grad(loss.sum(), q)[0], tensor([[-2.5 / 4] * 2, [-1 / 400] * 2]))


def test_cosine_decay_spans_the_longer_of_its_steps_and_the_run():
    progress = tensor([0.0, 2 / 3, 1.0])
    assert_close(cosine_decay(10, 100)(progress), tensor([1.0, 0.25, 0.0]))
    assert_close(cosine_decay(200, 100)(progress), tensor([1.0, 0.75, 0.5]))
    assert_close(cosine_decay(None, 100)(progress), torch.ones(3))
