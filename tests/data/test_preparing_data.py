"""Mixing, selecting, scaling and stacking."""

import numpy as np
import pandas as pd
import pytest
import torch

import rlx
from benchmarks.harness.commands import cli, refused
from benchmarks.harness.samples import SMALL, write_hdf5
from rlx.data.batches.history import scaled_observations
from tests.support.loops import make_loop


def episodes(name, first, count, length=5):
    """Episode e has observations 100 e + step, and a return of e. Each ends in a terminal."""
    number, step = np.repeat(np.arange(first, first + count), length), np.tile(np.arange(length), count)
    return write_hdf5(
        name,
        observations=(100.0 * number + step)[:, None],
        actions=np.linspace(0, 100, length)[step, None],
        rewards=number * (step == 0.0),
        terminals=step == length - 1,
        timeouts=step < 0,
    )


def test_mixing_takes_a_share_of_each_datasets_whole_episodes():
    settings = {"data.mix": [episodes("b.hdf5", 50, 20)], "data.mix_shares": [1, 0.25]}
    mixed = rlx.load_dataset(episodes("a.hdf5", 0, 10), settings)
    assert (mixed.episodes, len(mixed), (mixed.episode_returns >= 50).sum()) == (15, 75, 5)
    assert (mixed.observations[:, 0].reshape(15, 5) == 100 * mixed.episode_returns[:, None] + np.arange(5)).all()
    assert rlx.load_dataset("a.hdf5", {**settings, "data.seed": 1}).fingerprint != mixed.fingerprint
    best = rlx.load_dataset("a.hdf5", {"data.mix": ["b.hdf5"], "data.best_episodes": 0.1})
    assert best.episode_returns.tolist() == [67, 68, 69]


def test_datasets_that_do_not_belong_together_are_not_mixed(pendulum):
    assert "3 observations" in refused("inspect", episodes("a.hdf5", 0, 2), f"--data.mix={pendulum}")
    assert "needs 2 values" in refused("inspect", "a.hdf5", "--data.mix=a.hdf5", "--data.mix_shares=0.5")
    frame = pd.DataFrame({"obs_t": [1.0, 2, 3], "obs_p": [7.0, 9, 8], "action": [0.1, 0.2, 0.3]})
    frame.to_csv("x.csv", index=False)
    frame[["obs_p", "obs_t", "action"]].to_csv("y.csv", index=False)
    assert "another order" in refused("inspect", "x.csv", "--data.mix=y.csv")


def test_action_noise_is_relative_to_the_range_and_stays_inside_it():
    noisy = rlx.load_dataset(episodes("a.hdf5", 0, 2000), {"train.action_noise": 0.1}).actions.reshape(2000, 5)
    assert (noisy[:, 2].mean(), noisy[:, 2].std()) == pytest.approx((50, 5), abs=0.3)
    assert (noisy.min(), noisy.max()) == (0, 100)


def test_held_out_episodes_reach_neither_batches_nor_scalers():
    loop = make_loop("bc", episodes("a.hdf5", 0, 10), {"data.held_out": 0.3, "data.random_share": 0.4})
    dataset, parts = loop.data.dataset, loop.data.split
    held = set(dataset.observations[parts.held_out, 0] // 100)
    assert (len(held), len(parts.held_out), len(parts.training)) == (3, 15, 14)
    scaler, trained = loop.problem.units.observations, dataset.observations[parts.training, 0]
    assert scaler.center[0] == pytest.approx(trained.mean())
    drawn = torch.cat([loop._sampler.batch(step).observations.flatten() for step in range(20)])
    assert set(scaler.unscale(drawn.numpy()[:, None]).round()[:, 0]) == set(trained)
    assert not held & set(trained // 100)

    loop.run()
    chosen = loop.policy.act(dataset.observations[parts.held_out][None])[0]
    expected = np.mean(((chosen - dataset.actions[parts.held_out]) / 50) ** 2)
    assert loop.row(0)["eval/held_out_error"] == pytest.approx(expected, rel=1e-4)


def test_one_long_log_is_cut_into_blocks_without_losing_a_transition():
    path = write_hdf5("long.hdf5", observations=np.arange(1001.0)[:, None], actions=np.sin(np.arange(1001))[:, None])
    assert "data.block_length" in refused("inspect", path, "--data.held_out=0.2")
    facts = cli("inspect", path, "--json", "--data.block_length=100", "--data.held_out=0.2").json
    assert [facts[key] for key in ("episodes", "transitions", "terminals", "held_out_transitions")] == [
        10,
        1000,
        0,
        200,
    ]


@pytest.mark.parametrize(
    ("name", "scaled"),
    [
        ("none", [1, 3]),
        ("return_range", [500, 1500]),
        ("min_max", [0, 1]),
        ("standard", [-1, 1]),
        ("minus_one", [0, 2]),
        ("plus_minus_five", [5, 25]),
        ("times_100", [100, 300]),
    ],
)
def test_named_reward_scalings(name, scaled):
    path = write_hdf5("b.hdf5", observations=[[0], [1]], actions=[[0.1], [0.2]], rewards=[1, 3], terminals=[1, 1])
    loop = make_loop("td3_bc", path, {"data.reward_scaling": name})
    assert loop._sampler.batch(0).rewards.unique().tolist() == pytest.approx(scaled)


@pytest.mark.parametrize(
    ("settings", "scaled"),
    [
        ({}, [-(2**0.5), 2**0.5]),
        ({"data.observation_scaler": "min_max"}, [-1, 1]),
        ({"data.observation_bounds": [-4, 4]}, [0, 1]),
        ({"data.observation_mean": 1, "data.observation_std": [2]}, [-0.5, 1.5]),
        ({"data.observation_scaler": "none"}, [0, 4]),
    ],
)
def test_scalers_fitted_or_fixed(settings, scaled):
    scaler = make_loop("bc", episodes("a.hdf5", 0, 1), settings).problem.units.observations
    assert scaler.scale(np.array([[0.0], [4.0]]))[:, 0].tolist() == pytest.approx(scaled)


@pytest.mark.parametrize("scaler", ["standard", "min_max"])
@pytest.mark.parametrize(("offset", "size"), [(101_325.0, 1e-3), (0, 1e-7)])
def test_a_small_signal_on_a_sensor_keeps_its_precision(scaler, offset, size):
    signal = np.sin(np.arange(400) / 5)
    pd.DataFrame({"pressure": offset + size * signal, "valve": signal}).to_csv("log.csv", index=False)
    settings = {"data.observations": "pressure", "data.actions": "valve", "data.observation_scaler": scaler}
    run = rlx.train("bc", "log.csv", {**SMALL, **settings, "train.total_train_steps": 500, "hp.learning_rate": 0.01})
    actions = rlx.load_policy(run.run_dir).act(offset + size * np.array([[-0.5], [0.1], [0.5]]))
    np.testing.assert_allclose(actions[:, 0], [-0.5, 0.1, 0.5], atol=0.05)


def test_history_is_stacked_within_episodes_and_the_policy_keeps_the_same_one():
    settings = {"data.history": 3, "data.observation_scaler": "none"}
    loop = make_loop("iql", episodes("a.hdf5", 1, 2), settings)
    dataset, units, rows = loop.data.dataset, loop.problem.units, np.arange(5, 9)
    stacks = scaled_observations(dataset, units, rows)
    assert stacks.tolist() == [[200, 200, 200], [200, 200, 201], [200, 201, 202], [201, 202, 203]]
    assert scaled_observations(dataset, units, rows[:-1], following=True).tolist() == stacks[1:].tolist()

    loop = make_loop("iql", "a.hdf5", {"data.history": 3})
    loop.run()
    stacks = torch.from_numpy(scaled_observations(dataset, loop.problem.units, rows).T)
    expected = 50 + 50 * loop.policy.algorithm.act(stacks[None]).detach()[0, 0]
    policy = rlx.load_policy(rlx.train("iql", "a.hdf5", {**SMALL, "data.history": 3}).run_dir)
    policy.act([150.0])
    policy.reset()
    np.testing.assert_allclose([policy.act(row)[0] for row in dataset.observations[rows]], expected, atol=1e-4)
    with pytest.raises(rlx.UserError, match="reset"):
        policy.act(dataset.observations)


def test_a_policy_trained_on_a_table_takes_its_columns_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["Flow", "Temp", "valve"])
    policy = rlx.load_policy(rlx.train("bc", frame, {**SMALL, "data.observations": [1, 0], "data.actions": 2}).run_dir)
    expected = policy.act(frame[["Temp", "Flow"]].to_numpy())
    assert policy.act(frame).tolist() == expected.tolist()
    assert policy.act({" flow": frame.Flow[0], "TEMP": frame.Temp[0]}) == pytest.approx(expected[0], abs=1e-6)
    with pytest.raises(rlx.UserError, match="lacks Temp"):
        policy.act({"Flow": 1})


def test_a_loaded_dataset_trains_but_cannot_be_read_again():
    dataset = rlx.load_dataset(episodes("a.hdf5", 0, 4))
    assert rlx.train("iql", dataset, {**SMALL, "data.held_out": 0.25}).status == "finished"
    with pytest.raises(rlx.UserError, match=r"data\.time_limit"):
        rlx.train("iql", dataset, {"data.time_limit": 5})


def test_a_loaded_dataset_carries_its_keys_into_training():
    dataset = rlx.load_dataset(episodes("a.hdf5", 0, 4), {"data.action_bounds": [0, 5], "data.held_out": 0.25})
    run = rlx.train("bc", dataset, {**SMALL, "hp.learning_rate": 0.1})
    assert "eval/held_out_error" in run.members[0].metrics
    assert rlx.load_policy(run.run_dir).act(dataset.observations).max() <= 5
