"""Resets and time limits that a log's flags miss or misplace, and real jumps that must stay."""

import functools

import numpy as np
import pytest

import rlx
from benchmarks.harness.samples import random_episodes
from rlx.core.errors import DataError

episodes_of = functools.cache(random_episodes)


def read(observations, keys=None, **arrays):
    rows = len(observations)
    actions = np.random.default_rng(99).normal(size=(rows, 1))
    return rlx.load_dataset({"observations": np.reshape(observations, (rows, -1)), "actions": actions, **arrays}, keys)


def at(rows, *marked):
    return np.isin(np.arange(rows), marked)


def pairs(dataset):
    return list(zip(dataset.observations[:, 0], dataset.next_observations[:, 0], strict=True))


def wandering(rows, columns, seed=0):
    """Smooth readings about a working point."""
    noise, values = np.random.default_rng(seed).normal(size=(rows, columns)), np.zeros((rows, columns))
    for row in range(1, rows):
        values[row] = 0.99 * values[row - 1] + 0.1 * noise[row]
    return values


@pytest.mark.parametrize("length", [5, 10, 200])
@pytest.mark.parametrize("flag", ["terminals", "timeouts"])
def test_a_reset_one_row_after_its_flag_is_mended(length, flag):
    dataset = read([*range(length), *range(length)], **{flag: at(2 * length, length - 2)})
    assert pairs(dataset) == 2 * [(x, x + 1) for x in range(length - 1)]
    assert f"end at row {length - 2}, but the reset comes at row {length}." in dataset.info.warnings[0]


@pytest.mark.parametrize(("env", "count"), [("Pendulum-v1", 10), ("CartPole-v1", 100), ("Hopper-v5", 50)])
def test_real_episodes_are_found_again_with_flags_a_row_early(env, count):
    arrays = episodes_of(env, count)
    ends = arrays["terminals"] | arrays["timeouts"]
    dataset = read(arrays["observations"], timeouts=np.roll(ends, -1))
    np.testing.assert_array_equal(
        dataset.observations, arrays["observations"][~ends].astype(dataset.observations.dtype)
    )


@pytest.mark.parametrize(("env", "count"), [("Pendulum-v1", 10), ("CartPole-v1", 100), ("Hopper-v5", 50)])
def test_real_episodes_are_found_again_with_no_flag(env, count):
    arrays = episodes_of(env, count)
    ends, dataset = arrays["terminals"] | arrays["timeouts"], read(arrays["observations"])
    np.testing.assert_array_equal(
        dataset.observations, arrays["observations"][~ends].astype(dataset.observations.dtype)
    )
    assert read(arrays["observations"], {"data.split_at_jumps": False}).episodes == 1


@pytest.mark.parametrize("stored_next", [False, True])
def test_one_reset_with_no_flag_is_cut(stored_next):
    values = np.array([*range(30), *range(30)])
    dataset = read(values, **({"next_observations": values[:, None] + 1} if stored_next else {}))
    assert (dataset.episodes, len(dataset)) == (2, 60 if stored_next else 58)
    assert all(after == before + 1 for before, after in pairs(dataset))


def test_a_reset_stored_as_the_next_observation_is_dropped():
    values = np.array([*range(30), *range(30)])
    dataset = read(values, next_observations=np.append(values[1:], 30)[:, None], timeouts=at(60, 29, 59))
    assert (dataset.episodes, dataset.info.dropped) == (2, {"across a reset": 1})


@pytest.mark.parametrize("seed", range(5))
def test_trips_and_changes_of_set_point_stay(seed):
    readings, rows = wandering(3000, 3, seed), np.arange(3000)
    for start, recovery in ((400, 1), (1130, 40), (2500, 1)):
        readings[start : start + 30] -= 6
        readings[start + 30 : start + 30 + recovery] -= np.linspace(6, 0, recovery + 1)[1:, None]
    assert len(tripping := read(readings)) == 2999
    assert len(read(readings, {"data.split_at_jumps": True})) < len(tripping)

    set_point, level = 5.0 * (rows // 100 % 2), wandering(3000, 1, seed)[:, 0]
    for columns in ([level, set_point], [level, set_point, set_point - level], [np.cos(3 * rows), rows % 24]):
        assert (len(stepped := read(np.column_stack(columns), timeouts=rows < 0)), stepped.info.warnings) == (2999, ())


def test_time_limits_logged_as_terminals_bootstrap_and_real_terminals_stay():
    values, flags = [*range(7), *range(4), *range(7), *range(7)], at(25, 6, 10, 17, 24)
    mended = read(values, dones=flags, rewards=np.ones(25))
    assert (mended.episodes, mended.terminals.sum(), len(mended)) == (4, 1, 22)
    assert read(values, dones=flags, timeouts=at(25)).terminals.sum() == 4
    assert read(values, {"data.time_limit": "none"}, dones=flags).terminals.sum() == 4


def test_a_batch_that_is_paid_at_its_end_is_refused_until_a_key_says_what_its_end_is():
    step = np.tile(np.arange(50), 10)
    arrays = {"dones": step == 49, "rewards": np.where(step == 49, 10.0, -0.1 * np.sin(step))}
    with pytest.raises(DataError, match=r"stands out.*data.time_limit=none.*data.time_limit=50"):
        read(step, **arrays)
    assert [read(step, {"data.time_limit": limit}, **arrays).terminals.sum() for limit in ("none", 50)] == [10, 0]


def test_a_path_that_runs_on_at_its_goal_is_one_episode():
    step, goal = np.tile(np.arange(60), 20), np.repeat(20 + np.arange(20), 60)
    there = (step >= goal) & (step < goal + 25)
    dataset = read(step, terminals=there, timeouts=step == 59, rewards=there * 1.0)
    assert (dataset.episodes, dataset.terminals.sum()) == (20, 20)
    assert not dataset.observations[dataset.episode_starts[:-1]].any()


def test_a_buffer_that_was_never_filled_loses_its_zeros():
    step, filled = np.arange(100) % 20, np.arange(100) < 50
    arrays = {"obs": step + 1.0, "obs_next": step + 2.0, "act": 30.0 + step / 3, "rew": -1.0, "truncated": step == 19}
    dataset = rlx.load_dataset({name: values * filled for name, values in arrays.items()})
    assert (dataset.episodes, len(dataset), dataset.info.dropped) == (3, 50, {"never filled": 50})
    assert dataset.actions.min() == 30


def test_shuffled_transitions_stay_apart():
    values = np.random.default_rng(0).permutation(100).astype(float)
    dataset = read(values, next_observations=values[:, None] + 0.5)
    assert pairs(dataset) == [(value, value + 0.5) for value in values] and dataset.episodes == 100
