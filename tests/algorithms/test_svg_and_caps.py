"""The two algorithms that keep limits: their losses by hand, and a limit that their free forms break."""

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import rlx
from benchmarks.harness.commands import cli, flags, refused
from benchmarks.harness.samples import SMALL
from rlx.algorithms import caps, svg
from rlx.algorithms.components.bounds import Box
from rlx.config.loading import build_config
from rlx.phases.dynamics import payoff_loss, robust_loss
from tests.support.heater import KEYS, SVG, heater_log, run_heater

LIMIT = {"data.limits": {"TI1.PV": [None, 66]}, "data.max_cost_rate": 0.01}


def test_the_loss_of_a_rollout_by_hand():
    # Two members, two steps. The second member's first step ends the episode half of the time.
    rewards, penalties = tensor([[[1.0], [2]], [[1], [2]]]), tensor([[[0.5], [1]], [[0.5], [1]]])
    discounts, last = tensor([[[0.9], [0.9]], [[0.45], [0.9]]], requires_grad=True), tensor([[10.0], [10]])
    assert_close(svg.returns_to_horizon(rewards, discounts, last)[..., 0], tensor([[10.9, 11], [5.95, 11]]))
    loss = svg.actor_loss(rewards, penalties, discounts, last)
    assert_close(loss, tensor([1.4 - 10.9, 0.95 - 5.95]) / 2)
    (slope,) = torch.autograd.grad(loss.sum(), discounts)
    assert_close(slope[:, 0, 0], tensor([-5.5, -5.5]))  # going on is worth 11, and the penalty of 1 is not counted


def test_the_multiplier_follows_the_cost_rate():
    assert [svg.aimed_rate(0.02, 1), svg.aimed_rate(0.5, 1), svg.aimed_rate(40, 40)] == pytest.approx([0.01, 0.45, 38])
    assert_close(svg.multiplier_step(tensor([0, 0.01, 0.015, 0.9]), 0.01), tensor([-0.02, 0, 0.01, 0.02]))


def test_distances_beyond_a_box_are_in_deviations():
    box = Box.filled_by(tensor([[-2.0, 2], [7, 7]]))
    assert box.beyond(tensor([[3.0, 0, -6], [9, 9, 9]])).relu().tolist() == [[0.5, 0, 2], [0, 0, 0]]


def test_the_hybrid_dynamics_losses_by_hand():
    errors = tensor([[[0.05, 2.0, 9.0]]])
    assert_close(robust_loss(errors, 0 * errors, tensor([[[1.0, 1, 0]]])), tensor([(0.05**2 / 2 + 0.1 * 1.95) / 2]))
    assert_close(payoff_loss(tensor([[[2.0], [3.0]]]), torch.zeros(1, 2, 1)), tensor([0.195 + 0.05 * 13]))


def test_which_actions_caps_can_afford():
    earning, careful = tensor([[0.05, 0.15, 1.0, 1.05, 5.0, 5.1]]), tensor([[0, 0, 1.0, 1.0, 5.0, 5.0]])
    found = caps.affordable(earning, careful, rate=0.1, discount=tensor([0.9]))
    assert found.tolist() == [[True, False, True, False, True, False]]


def test_svg_has_a_budget_of_its_own():
    names = [{"model.model_name": name} for name in ("svg", "bc")]
    assert [build_config(name).train.total_train_steps for name in names] == [1000, 1_000_000]
    assert build_config(names[0], {"train.total_train_steps": 7}).train.total_train_steps == 7


@pytest.fixture(scope="module")
def log():
    return heater_log()


def temperatures(name, log, settings):
    """The later steps', on the true plant."""
    policy = rlx.load_policy(rlx.train(name, log, {**KEYS, **settings}).run_dir).unguarded()
    return run_heater(policy)[0, 20:]


@pytest.mark.parametrize("actuators", [{}, pytest.param({"data.max_move": 8}, marks=pytest.mark.slow)], ids=str)
def test_svg_runs_up_to_a_limit_that_its_free_form_breaks(log, actuators):
    free, kept = (temperatures("svg", log, {**SVG, **actuators, **limit}) for limit in ({}, LIMIT))
    assert 68 < free.mean() < log["TI1.PV"].max() + 1, "the free form stops at the edge of the log"
    assert kept.max() <= 66 and kept.mean() > 63


@pytest.mark.slow
def test_svg_spends_a_cost_rate_that_is_allowed_and_keeps_to_logged_costs(log):
    assert (
        temperatures("svg", log, {**SVG, **LIMIT, "data.max_cost_rate": 2, "train.total_train_steps": 400}).mean() > 67
    )
    logged = log.assign(risk=(log["reward"] > 6.6).astype(float))
    kept = temperatures("svg", logged, {**SVG, "data.cost": "risk", "data.max_cost_rate": 0.01})
    assert kept.max() <= 66 and kept.mean() > 58


@pytest.mark.slow
def test_caps_keeps_a_limit_that_iql_breaks(log):
    settings = {**SMALL, **LIMIT, "hp.hidden_sizes": [32, 32], "hp.learning_rate": 3e-3, "train.batch_size": 128}
    settings |= {"train.total_train_steps": 1500, "train.update_rate": 0.05, "train.discount": 0.9}
    free, kept = (temperatures(name, log, settings) for name in ("iql", "caps"))
    assert (free > 66).mean() > 0.5
    assert (kept > 66).mean() <= 0.01


def test_what_cannot_keep_a_limit_says_so(log):
    log.to_csv("log.csv", index=False)
    keys = flags({**SMALL, **KEYS})
    assert "Set data.limits, data.cost or data.cost_fn" in refused("train", "caps", "log.csv", *keys)
    assert "only 0 of the log's steps have a cost" in refused(
        "train", "caps", "log.csv", *keys, "--data.limits={0: [0, 200]}"
    )
    assert "iql ignores limits and costs" in cli("train", "iql", "log.csv", *keys, *flags(LIMIT)).err


def test_a_run_that_trains_on_from_svg_keeps_its_policy(log):
    log.to_csv("log.csv", index=False)
    first = rlx.train("svg", "log.csv", {**KEYS, **SVG, "train.total_train_steps": 30})
    onward = rlx.train(
        overrides={"train.start_from": first.run_dir, "train.total_train_steps": 1, "hp.learning_rate": 1e-9}
    )
    answers = [rlx.load_policy(run.run_dir).act([60, 10]) for run in (first, onward)]
    assert answers[0] > 45
    np.testing.assert_allclose(*answers, atol=1e-3)


def test_the_values_loss_and_the_trust_in_its_slope_by_hand():
    assert_close(svg.value_loss(tensor([[[0.5, 0], [3, 0]]]), torch.zeros(1, 2, 2)), tensor([(0.125 + 2.5) / 2]))
    assert_close(svg.slope_trust(tensor([0.05, 0.1, 0.175, 0.25, 1])), tensor([1, 1, 0.5, 0, 0]))
