"""The losses of flow_bc, fql, td3_awr, combo and dt, worked by hand, and what each is for."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import tensor
from torch.testing import assert_close

import rlx
from benchmarks import modes
from benchmarks.harness.samples import write_hdf5
from rlx.algorithms import combo, dt, flow_bc, fql, td3_awr
from rlx.algorithms.components.flow import flow_loss, integrated
from rlx.data.batches.sampling import BatchSource, Sampler
from rlx.extend import window
from tests.support.loops import make_loop
from tests.support.settings import small


def test_flow_loss():
    # With v = x + t. From 0 to 2 at t = 1/4: x = 1/2, and (3/4 - 2)². From 1 to -1 at t = 1/2: x = 0, and (1/2 + 2)².
    start, logged, time = (tensor(values)[:, None, None] for values in ([0.0, 1], [2.0, -1], [0.25, 0.5]))
    assert_close(flow_loss(torch.add, start, logged, time), tensor([1.5625, 6.25]))


def test_a_flow_takes_euler_steps_and_is_clipped_only_at_the_end():
    # With v = t - x in two steps, x ← x / 2, and then x ← x / 2 + 1/4.
    found = integrated(lambda x, t: t - x, tensor([[[0.0, 2.8, 8]]]), 2)
    assert_close(found, tensor([[[0.25, 0.95, 1]]]))


def test_fql_actor_loss_pulls_back_an_action_beyond_its_bounds():
    q = tensor([[[1.0, -5], [3, -7]], [[2, 2], [2, 2]]])  # the critics' means are (2, -6) and (2, 2)
    chosen, flowed = tensor([[[2.0, 0]], [[0.5, 0.5]]], requires_grad=True), tensor([[[1.0, 0]], [[0, 0]]])
    loss = fql.actor_loss(q, chosen, flowed, penalty=tensor([3.0, 2]))
    assert_close(loss, tensor([3 * 0.5 + 2 / 4, 2 * 0.25 - 1]))
    assert_close(torch.autograd.grad(loss.sum(), chosen)[0], tensor([[[3.0, 0]], [[1, 1]]]))


def test_fql_sums_its_distance_over_the_actions():
    loss = fql.actor_loss(torch.ones(1, 2, 1), tensor([[[1.0], [2]]]), torch.zeros(1, 2, 1), penalty=tensor([0.1]))
    assert_close(loss, tensor([0.1 * 5 - 1]))


def test_the_best_candidate_is_that_of_the_least_critic():
    actions = tensor([[[[1.0, 2], [3, 4]], [[5, 6], [7, 8]]]])  # two actions, of two candidates, for two rows
    q = tensor([[[[9.0, 3], [2, 1]], [[0, 2], [1, 9]]]])  # the least are (0, 1) in one row, and (2, 1) in the other
    assert_close(flow_bc.best_of(actions, q), tensor([[[3.0, 2], [7, 6]]]))


def test_flow_bc_needs_rewards_only_to_choose_among_candidates():
    log = {key: value for key, value in modes.two_modes(50).items() if key != "rewards"}
    assert rlx.train("flow_bc", log, small("flow_bc")).status == "finished"
    with pytest.raises(rlx.UserError, match="flow_bc needs rewards"):
        rlx.train("flow_bc", log, {**small("flow_bc"), "hp.candidates": 2})


def test_td3_awr_actor_loss():
    q, weights = tensor([[1.0, 3], [-1, 3]]), tensor([[2.0, 0], [1, 3]])
    chosen = tensor([[1.0, 1], [1, 0]]).expand(2, 2, 2)  # at squared distances of 2 and 1
    loss = td3_awr.actor_loss(q, chosen, torch.zeros(2, 2, 2), weights, penalty=tensor([0.5, 2]))
    assert_close(loss, tensor([0.5 * 4 / 2 - 1, 2 * 5 / 2 - 1 / 2]))


def test_td3_awr_with_even_weights_is_rebrac(pendulum):
    even = {"hp.inverse_temperature": 0, "hp.actor_layer_norm": False, "data.reward_scaling": "none"}
    loops = make_loop("td3_awr", pendulum, even), make_loop("rebrac", pendulum)
    for loop in loops:
        loop.run()
    assert_close(*(loop.policy.algorithm.learner.state() for loop in loops))


def test_combo_critic_loss():
    q, target = tensor([[[1.0, 3], [0, 0]], [[2, 2], [2, 4]]]), tensor([[1.0, 1], [2, 2]])
    loss = combo.conservative_critic_loss(q, target, tensor([[1.0, 2], [-1, 0]]), weight=tensor([0.5, 5]))
    assert_close(loss, tensor([2 + 1 + 0.5 * 3, 0 + 2 - 5]))


def test_combo_pushes_up_only_the_logged_rows(pendulum):
    class Critics:
        """The others are all worth 0, and any other row the number of its first feature."""

        def __call__(self, observations, actions):
            return observations[:, :1]

        def at_many(self, observations, actions):
            return torch.zeros_like(actions[:, :1])

    def gap(lift):
        loop = make_loop("combo", pendulum, {"hp.real_share": 0})
        loop.run(1)
        algorithm, batch = loop.policy.algorithm, loop._new_sampler().batch(1)
        batch.observations = batch.observations + lift
        algorithm.learner.critics, algorithm.learner.fit_actor = Critics(), lambda *_: {}
        algorithm.learner.critic_optimizer.step = lambda loss: None
        return float(algorithm.update(batch)["gap"])

    assert gap(0) - gap(3) == pytest.approx(3, abs=1e-4)


def test_sequence_loss_leaves_out_the_padding():
    chosen = tensor([[[1.0], [3]], [[1], [5]]]).expand(2, 2, 2, 1)  # the steps' mean squares are 1 and 17
    present = tensor([[[1.0], [0]], [[1], [1]]])
    assert_close(dt.sequence_loss(chosen, torch.zeros_like(chosen), present), tensor([1.0, 9]))


@pytest.fixture
def three_episodes():
    """Of 4 steps, of 2 that are cut off, and of 2 that end."""
    numbers = np.arange(8.0)[:, None]
    arrays = {"observations": numbers, "next_observations": numbers + 1, "actions": np.sin(numbers)}
    ends = {"timeouts": np.isin(range(8), (3, 5)), "terminals": np.arange(8) == 7}
    return write_hdf5("log.hdf5", **arrays, **ends, rewards=np.array([1.0, 2, 3, 4, 5, 6, 7, 8]))


def test_windows_stay_in_their_episode(three_episodes):
    loop = make_loop("dt", three_episodes, {"data.observation_scaler": "none"})
    names = ("observations", "present", "returns_to_go", "times")
    fields = [window(name, 3) for name in names]
    batch = loop.data.transitions.at(np.array([[0, 3, 5, 7]]), fields)
    assert [batch.window(name, 3).squeeze().T.tolist() for name in names] == [
        [[0, 0, 0], [1, 2, 3], [4, 5, 5], [6, 7, 7]],
        [[1, 0, 0], [1, 1, 1], [1, 1, 0], [1, 1, 0]],
        [[10, 10, 10], [9, 7, 4], [11, 6, 6], [15, 8, 8]],
        [[0, 0, 0], [1, 2, 3], [2, 3, 3], [0, 1, 1]],
    ]
    source = BatchSource(loop.data.dataset, loop.problem.units, None, fields, 0.9)
    streamed, moved = (Sampler(source, loop.members, noise={}, batch_size=16) for _ in range(2))
    assert moved.move_to_device(10**6)
    assert_close(vars(moved.batch(3)), vars(streamed.batch(3)), atol=0, rtol=0)


def test_returns_are_measured_from_their_trend():
    rewards = np.array([100.0, 100, 102, 102])  # to go: 200 and 100, 204 and 102
    numbers = np.arange(4.0)[:, None]
    arrays = {"observations": numbers, "next_observations": numbers + 1, "actions": np.sin(numbers)}
    path = write_hdf5("log.hdf5", **arrays, rewards=rewards, terminals=np.zeros(4), timeouts=np.arange(4) % 2)
    found = dt.Returns.of(make_loop("dt", path).data.transitions)
    assert_allclose(found, [202, -101, math.sqrt(2.5), 2, 204, 100, 204])
    assert_allclose(found.standardised(tensor([204.0, 999, 100]), tensor([0, 0, 1])) * found.spread, [2, 2, -1])


def test_dt_acts_on_what_it_was_trained_on_and_starts_afresh_after_the_longest_episode(three_episodes):
    loop = make_loop("dt", three_episodes, {"hp.context": 3, "hp.blocks": 2, "hp.target_return": 10})
    loop.run()
    data, policy, found = loop.data.dataset, loop.policy, []
    for row in (0, 1, 2, 3, 0):
        previous = data.actions[None, [row - 1]].astype(np.float64)
        found.append(policy.act(data.observations[None, [row]], previous).item())
        policy.pay(data.rewards[None, [row]])
    batch = loop.data.transitions.at(np.array([[2, 3]]), policy.algorithm.batch_fields)
    inputs = (batch.window(name, 3) for name in ("returns_to_go", "times", "observations", "actions"))
    first, last = policy.units.unscale_actions(policy.algorithm._predict(*inputs).detach().numpy()[0, 0]).T
    assert_allclose(found, [*first, last[-1], first[0]], atol=1e-5)


def test_dt_gives_the_return_that_it_is_asked_for():
    actions = np.random.default_rng(0).uniform(-1, 1, (500, 1))
    log = {"observations": np.arange(500)[:, None] % 2, "actions": actions, "terminals": np.ones(500)}
    settings = {**small("dt"), "hp.learning_rate": 1e-2, "train.total_train_steps": 200, "hp.target_return": 995}
    run = rlx.train("dt", {**log, "rewards": 1000 + 10 * actions[:, 0]}, settings)
    assert rlx.load_policy(run.run_dir).act([0.0]) == pytest.approx(-0.5, abs=0.1)


def test_dt_refuses_what_it_cannot_build_or_learn_from(pendulum):
    with pytest.raises(rlx.UserError, match=r"multiple of hp\.heads"):
        rlx.train("dt", pendulum, {"hp.heads": 3})
    with pytest.raises(rlx.UserError, match="dt needs rewards"):
        rlx.train("dt", {key: value for key, value in modes.two_modes(50).items() if key != "rewards"})


@pytest.mark.parametrize(("name", "shares"), [("bc", (0, 0)), ("flow_bc", (0.5, 0.5)), ("fql", (0, 1))])
def test_what_each_makes_of_two_modes(name, shares):
    settings = {**modes.SETTINGS, "hp.hidden_sizes": [32, 32], "hp.learning_rate": 1e-2, "train.batch_size": 128}
    settings |= {"train.total_train_steps": 800, **({"hp.flow_steps": 5} if name == "fql" else {})}
    run = rlx.train(name, modes.two_modes(2000), settings)
    states = np.linspace(-1, 1, 1000)[:, None]
    found = modes.outcome(modes.offsets(states, rlx.load_policy(run.run_dir).act(states)))
    assert_allclose(found[:2], shares, atol=0.2)
