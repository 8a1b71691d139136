"""The model-based losses and rules, against values worked by hand."""

import math

import numpy as np
import torch
from torch import tensor
from torch.testing import assert_close

from benchmarks.harness.samples import random_episodes
from rlx.algorithms import dmil, mobile, mopo, mopp
from rlx.core.members import Members
from rlx.data.batches.buffer import Buffer
from rlx.data.batches.sampling import Batch
from rlx.dynamics.ensemble import Prediction, soft_bound
from rlx.dynamics.termination import standing_rule
from rlx.envs.making import EnvPlan
from rlx.nets.fitted_q import backup_interval, backup_loss
from rlx.phases.dynamics import outcome_loss
from rlx.phases.state_vae import negative_elbo
from tests.support.loops import make_loop


def test_the_dynamics_loss_is_a_mean_over_the_known_targets():
    mean, target, known = torch.zeros(1, 2, 2), tensor([[[2.0, 9], [4, 0]]]), tensor([[[1.0, 0], [1, 1]]])
    assert_close(outcome_loss(mean, None, target, known), tensor([(4 + 16) / 3]))
    assert_close(outcome_loss(mean, mean + math.log(4), target, known), tensor([(1 + 4) / 3 + math.log(4)]))
    assert_close(soft_bound(tensor([-99.0, 0, 99]), tensor(-20.0), tensor(20.0)), tensor([-20.0, 0, 20]))


def test_each_critic_backs_up_from_its_own_target():
    batch = Batch(rewards=tensor([[1.0, 1]]), discounts=tensor([[0.5, 0]]))
    q, next_q = tensor([[[2.0, 0], [0, 0]]]), tensor([[[4.0, 9], [0, 9]]])
    assert_close(backup_loss(q, next_q, batch, tensor([[1.0, 2]])), tensor([(1 + 2) / 2 + (1 + 2) / 2]))
    assert 0.99 ** (20_000 // backup_interval(20_000, 0.99)) < 1e-4


def test_the_vaes_loss():
    values, ones = tensor([[[0.2]]]), torch.ones(1, 1, 1)
    assert_close(negative_elbo(values, 0 * values, 2 * ones, ones * math.log(2)), tensor([[2 + 3.5 - math.log(2)]]))


def test_the_measures_of_uncertainty():
    # Three models put the next state at 0, 0 and 3, and differ about the reward, which only σ counts.
    mean, std = (
        tensor([[0.0, 5], [0, 7], [3, 9]])[None, :, :, None],
        tensor([[1.0, 1], [3, 4], [0, 2]])[None, :, :, None],
    )
    found = [mopo.uncertainty(kind, mean, std).item() for kind in ("largest_std", "largest_distance", "spread")]
    assert_close(found, [5.0, 2.0, 2**0.5])
    assert Prediction(mean, std, mean).disagreement().item() == 3
    assert_close(mobile.inconsistency(tensor([[0.0, 2], [3, 3], [9, 1]])[None, :, :, None]), tensor([[2.0]]))


def test_dmils_losses():
    assert_close(dmil.discriminator_loss(tensor([[0.5]]), tensor([[0.75]])), tensor([math.log(8)]))
    loss = dmil.guided_loss(
        tensor([[-1.0, -2]]).repeat(2, 1), tensor([[0.5, 0.75]]).repeat(2, 1), alpha=tensor([10.0, 3])
    )
    assert_close(loss, tensor([8.0 + 4 * 2, 1 + 4 * 2]))


def test_plans_past_the_threshold_are_dropped_unless_too_few_are_left():
    returns = tensor([1.0, 2, 3, 4, 5]).log().expand(2, 1, 5)
    disagreement = tensor([[1.0, 1, 0, 9, 1], [1, 0, 9, 0, 1]])[:, None, None].expand(2, 2, 1, 5)
    weights = mopp.plan_weights(
        returns, disagreement, threshold=tensor([2.0, 0.5]), inverse_temperature=tensor([2.0, 1])
    )
    assert_close(weights[:, 0], tensor([[1 / 30, 4 / 30, 0, 0, 25 / 30], [0, 1, 0, 0, 0]]))


def test_a_planner_that_smooths_remembers_until_it_is_reset(pendulum):
    loop = make_loop("mopp", pendulum, {"hp.smoothing": 0.5})
    loop.train_phases()
    policy, rows = loop.policy, np.ones((1, 2, 3))
    first, second = policy.act(rows), policy.act(rows)
    policy.reset()
    assert not np.allclose(first, second)
    assert (policy.act(rows) == first).all()


def test_the_penalties_lower_the_targets_of_imagined_rows_alone(pendulum):
    for name in ("mopo", "mobile"):
        for share in (0.5, 1):
            loop = make_loop(name, pendulum, {"hp.real_share": share, "hp.penalty": 100})
            plain = make_loop(name, pendulum, {"hp.real_share": share, "hp.penalty": 0})
            for each in (loop, plain):
                each.run(1)
                each.summarise()
            gap = plain.row(0)["train/q_target"] - loop.row(0)["train/q_target"]
            assert_close(gap, 100 * loop.row(0)["train/uncertainty"], rtol=1e-3, atol=1e-4)
            assert (gap > 0) == (share < 1)


def test_a_buffer_keeps_each_members_latest_rows():
    buffer = Buffer(Members((0, 1), torch.device("cpu")), 3, {"x": 1, "y": None})
    for first in (0.0, 2.0):
        values = tensor([[first, first + 1], [first + 10, first + 11]])
        buffer.add({"x": values[:, None], "y": -values}, tensor([[True, True], [False, True]]))
    drawn = buffer.sample(torch.linspace(-1, 0.999, 50).expand(2, -1))
    assert [row.unique().tolist() for row in drawn["x"]] == [[1, 2, 3], [11, 13]]
    assert_close(drawn["y"], -drawn["x"][:, 0])


def test_the_robots_rules_are_their_environments_own():
    for name in ("Hopper-v5", "Walker2d-v5"):
        log = random_episodes(name, 10)
        assert (standing_rule(EnvPlan(id=name))(log["next_observations"]) != log["terminals"]).all()
    assert standing_rule(EnvPlan(id="Hopper-v5", kwargs={"terminate_when_unhealthy": False})) is None
