"""Small logs with the faults that spoil offline RL in silence, and the right result for each."""

import os
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rlx
from benchmarks.harness.commands import cli, flags, refused
from benchmarks.harness.samples import SMALL, pendulum_arrays, random_episodes, write_hdf5
from tests.support.loops import make_loop


def log(values, **arrays):
    """One observation column with these values, and actions and rewards that vary."""
    rows = len(values)
    observations = np.array(values, dtype=float).reshape(rows, -1)
    return {
        "observations": observations,
        "actions": np.sin(np.arange(rows))[:, None],
        "rewards": np.arange(rows) + 1.0,
        **arrays,
    }


def at(rows, *marked):
    return np.isin(np.arange(rows), marked)


def pairs(dataset):
    return list(zip(dataset.observations[:, 0], dataset.next_observations[:, 0], strict=True))


def inspect(arrays, *words):
    return cli("inspect", write_hdf5("log.hdf5", **arrays), "--json", *words).json


def warning(facts, remedy):
    (found,) = [text for text in facts["warnings"] if remedy in text]
    return found


def test_a_time_limit_still_bootstraps():
    path = write_hdf5("log.hdf5", **log([0, 1, 2], next_observations=[[1], [2], [3]], timeouts=at(3, 2)))
    assert pairs(rlx.load_dataset(path)) == [(0, 1), (1, 2), (2, 3)]
    np.testing.assert_allclose(make_loop("iql", path)._sampler.batch(0).discounts, 0.99)


def test_a_row_both_terminal_and_timed_out_is_one_end_and_a_terminal():
    dataset = rlx.load_dataset(log([0, 1, 2], terminals=at(3, 2), timeouts=at(3, 2)))
    assert (dataset.episodes, dataset.terminals.tolist()) == (1, [False, False, True])


def test_stored_next_observations_never_cross_episodes():
    values = np.array([0, 1, 2, 100, 101, 102])
    dataset = rlx.load_dataset(log(values, next_observations=values[:, None] + 1, timeouts=at(6, 2, 5)))
    assert pairs(dataset) == [(value, value + 1) for value in values]
    assert dataset.info.warnings == ()


def test_terminals_in_a_row_and_an_episode_column_that_overrides_them():
    frame = pd.DataFrame(
        {"obs": range(5), "action": np.linspace(0, 0.9, 5), "reward": 1.0, "terminal": [0, 1, 1, 0, 1]}
    )
    assert np.diff(rlx.load_dataset(frame).episode_starts).tolist() == [2, 1, 2]
    by_id = rlx.load_dataset(frame.assign(episode=[7, 7, 7, 8, 8]))
    assert (np.diff(by_id.episode_starts).tolist(), by_id.info.dropped) == ([2, 2], {"after a terminal": 1})


@pytest.mark.parametrize(("env", "episodes"), [("Pendulum-v1", 10), ("CartPole-v1", 100), ("Hopper-v5", 50)])
def test_sound_data_is_warned_of_nothing_but_its_size(env, episodes):
    (only,) = inspect(random_episodes(env, episodes))["warnings"]
    assert only.startswith("So little data")


def test_enough_sound_data_gets_no_warning():
    assert inspect(random_episodes("Pendulum-v1", 50))["warnings"] == []


def test_a_log_that_stays_in_a_terminal_state_ends_once():
    dataset = rlx.load_dataset(log([0, 1, 9, 9, 9, 0, 1, 2]), {"data.done_fn": lambda next_s: next_s[:, 0] == 9})
    assert pairs(dataset) == [(0, 1), (1, 9), (9, 0), (0, 1), (1, 2)]
    assert (dataset.episodes, dataset.info.dropped["after a terminal"]) == (2, 2)


def test_training_prints_the_warnings_that_inspect_does(shared_data):
    path = shared_data / "npz/hopper-v4-expert.npz"
    warnings = cli("inspect", path, "--json").json["warnings"]
    assert ["taken for a time limit" in warnings[0], "data.action_bounds" in warnings[2]] == [True, True]
    printed = cli("train", "bc", path, *flags(SMALL)).err
    assert all(text in printed for text in warnings)
    bounded = cli("inspect", path, "--json", "--data.action_bounds=[-1,1]").json
    assert bounded["clipped_actions"] == (np.abs(np.load(path)["action"]) > 1).sum()
    assert f"{bounded['clipped_actions']:,} action values" in warning(bounded, "clipped")


@pytest.mark.parametrize("dtype", [int, float])
def test_actions_logged_from_0_to_100_are_answered_from_0_to_100(dtype):
    level = np.tile(np.arange(101), 4)
    arrays = {"observations": level[:, None] / 7, "actions": level.astype(dtype)[:, None], "timeouts": level == 100}
    run = rlx.train("bc", arrays, {**SMALL, "train.total_train_steps": 600, "hp.learning_rate": 0.01})
    actions = rlx.load_policy(run.run_dir).act(np.array([[10], [50], [90], [-2e4], [2e4]]) / 7)[:, 0]
    np.testing.assert_allclose(actions[:3], [10, 50, 90], atol=4)
    assert 0 <= actions.min() <= actions.max() <= 100


@pytest.mark.parametrize("name", ["bc", "iql", "td3_bc"])
def test_actions_on_and_beyond_their_bounds_and_constant_columns(name):
    rows = 40
    actions = np.column_stack([np.resize([-1, 1, 0.1, 1.5, -3], rows), np.full(rows, 0.3)])
    arrays = {**log(np.column_stack([np.arange(rows), np.full(rows, 5.0)]), timeouts=at(rows, 19)), "actions": actions}
    facts = inspect(arrays, "--data.action_bounds=[-1,1]")
    assert facts["clipped_actions"] == 14  # two in each five, but for the two dropped last rows
    assert all(column in warning(facts, "never change") for column in ("observations[1]", "actions[1]"))

    run = rlx.train(name, "log.hdf5", {**SMALL, "data.action_bounds": [-1, 1]})
    assert run.status == "finished"
    assert all(np.isfinite(list(run.members[0].metrics.values())))
    chosen = rlx.load_policy(run.run_dir).act([[3, 5], [3, 500]])
    assert chosen[0].tolist() == chosen[1].tolist()
    assert chosen[0, 1] == pytest.approx(0.3)


@pytest.mark.parametrize("cell", ["", "nan", "inf", "1e39"])
@pytest.mark.parametrize(("column", "transitions"), [(0, 3), (1, 4), (2, 4)])
def test_a_bad_cell_is_refused_by_row_and_column_or_splits_the_episode(cell, column, transitions):
    rows = [[f"{row}.5", f"0.{row}", "1"] for row in range(6)]
    rows[2][column] = cell
    Path("log.csv").write_text("\n".join(map(",".join, [["obs", "action", "reward"], *rows])) + "\n")
    message = refused("inspect", "log.csv")
    assert f"{['obs', 'action', 'reward'][column]} is" in message
    assert "row 2" in message
    dataset = rlx.load_dataset("log.csv", {"data.missing": "split"})
    assert (dataset.episodes, len(dataset), dataset.info.dropped["with missing values"]) == (2, transitions, 1)
    assert all(after == before + 1 for before, after in pairs(dataset))


def test_a_reward_function_edited_between_two_runs_gives_the_new_rewards():
    path = write_hdf5("log.hdf5", **log([10, 20, 30]))
    settings = {**SMALL, "data.reward_fn": "plant.py:reward"}
    Path("plant.py").write_text("def reward(past_a, s, a, next_s):\n    return 1 * next_s[:, 0]\n")
    stamp = Path("plant.py").stat().st_mtime_ns
    assert rlx.train("iql", path, settings, out="run").data_return_mean == 50

    Path("plant.py").write_text("def reward(past_a, s, a, next_s):\n    return 2 * next_s[:, 0]\n")
    os.utime("plant.py", ns=(stamp, stamp))
    assert rlx.load_dataset(path, settings).rewards.tolist() == [40, 60]
    assert rlx.load_dataset(path, {"data.reward_fn": "plant:reward"}).rewards.tolist() == [40, 60]
    assert "fingerprint" in refused("train", "iql", path, "--out", "run", *flags(settings))


def test_functions_see_the_datas_own_units_and_the_previous_action_of_the_same_episode(monkeypatch):
    monkeypatch.setattr("rlx.data.chunks.CHUNK_VALUES", 4)
    arrays = {**log(range(100, 107), timeouts=at(7, 3)), "actions": np.arange(7)[:, None] * 10.5}
    functions = {"data.reward_fn": lambda past_a, a: a - past_a, "data.cost_fn": lambda s, next_s: s + next_s}
    dataset = rlx.load_dataset(arrays, functions)
    assert dataset.rewards.tolist() == [0, 10.5, 10.5, 0, 10.5]
    assert dataset.costs.tolist() == [201, 203, 205, 209, 211]


def test_a_done_function_ends_episodes_and_loses_no_step():
    dataset = rlx.load_dataset(log(range(6)), {"data.done_fn": lambda next_s: next_s[:, 0] == 3})
    assert pairs(dataset) == [(x, x + 1) for x in range(5)]
    assert (dataset.terminals.tolist(), dataset.episodes) == ([False, False, True, False, False], 2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda state: state, "must be named from past_a, s, a, next_s"),
        (lambda s: s.sum(), "one value for each of 3 rows"),
        (lambda s: s[:, 9], "raised IndexError"),
        (lambda s: np.where(s == 1, np.nan, s), "gave nan for row 1"),
        ("nowhere.py:reward", "cannot be loaded"),
        ("reward", "file.py:name"),
    ],
)
def test_a_faulty_reward_function_is_named(function, message):
    with pytest.raises(rlx.UserError, match=message):
        rlx.load_dataset(log(range(4)), {"data.reward_fn": function})


def test_a_log_without_rewards_serves_cloning_only():
    arrays = pendulum_arrays(1)
    del arrays["rewards"]
    assert inspect(arrays)["return_mean"] is None
    assert rlx.train("bc", arrays, SMALL).status == "finished"
    assert "data.reward_fn" in refused("train", "iql", "log.hdf5")


def test_discrete_actions_are_marked_and_data_discrete_settles_doubt():
    arrays = {**log(range(60), timeouts=at(60, 29)), "actions": np.arange(60) % 3}
    assert [inspect(arrays)[key] for key in ("discrete", "action_size")] == [True, 3]
    assert inspect(arrays, "--data.discrete=false")["discrete"] is False
    arrays["actions"] = arrays["actions"] * 50.0
    assert warning(inspect(arrays), "data.discrete=true")
    assert inspect(arrays, "--data.discrete=true")["action_values"] == [0, 50, 100]


def test_a_file_past_the_limits_is_refused_from_its_shape_alone():
    import h5py

    for shape, message in (((200_000_000, 2), "limit is 100,000,000"), ((10, 5000), "limit is 4,096")):
        with h5py.File("big.hdf5", "w") as file:
            file.create_dataset("observations", shape, "f4")
            file.create_dataset("actions", (shape[0], 1), "f4")
        assert message in refused("inspect", "big.hdf5")


def test_the_page_stands_alone_and_names_stay_text():
    name = "<script>alert($x_1$)</script>"
    pd.DataFrame({name: np.arange(20.0), "valve": np.linspace(0, 1, 20), "k": 1.0}).to_csv("log.csv", index=False)
    assert (
        cli("inspect", "log.csv", "--data.observations=0,2", "--data.actions=valve", "--html", "page.html").status == 0
    )
    page = Path("page.html").read_text()
    assert "&lt;script&gt;alert($x_1$)" in page
    assert page.count("<img") == 4
    assert not any(text in page for text in ("<script", "http://", "https://"))


def test_inspect_lists_every_problem_and_a_command_that_trains():
    level = np.sin(np.arange(60) / 3).round(3)
    frame = pd.DataFrame({"state": level, "temp it's": 20 + level, "action": level, "action_2": 1 - level})
    frame.loc[17, "temp it's"], frame.loc[1::2, "state"] = -9999, np.nan
    frame.to_csv("my log.csv", index=False)
    message = refused("inspect", "my log.csv")
    assert "has 4 problems" in message
    assert all(
        key in message for key in ("data.actions", "data.observations", "missing=hold", "missing_values=[-9999]")
    )
    command = shlex.split(message.strip().splitlines()[-1])
    assert cli(*command[1:], *flags(SMALL)).status == 0
    assert shlex.split(cli("inspect", *command[3:], "--json").json["command"])[:4] == command[:4]


def test_rewards_that_are_all_zero_serve_cloning_only():
    arrays = log(range(9), rewards=np.zeros(9), terminals=at(9, 3, 8))
    assert warning(inspect(arrays), "Every reward is 0")
    assert "Every reward is 0" in refused("train", "iql", "log.hdf5")
    assert rlx.train("bc", arrays, SMALL).status == "finished"


def test_actions_in_other_units_than_the_environments_are_refused():
    arrays = pendulum_arrays(2)
    with pytest.raises(rlx.UserError, match=r"lie outside their bounds, -2 to 2, so they are in other units"):
        rlx.train(
            "bc",
            {**arrays, "actions": 50 * (arrays["actions"] - arrays["actions"].mean())},
            {**SMALL, "env.external.env_name": "Pendulum-v1"},
        )


def test_a_list_of_patterns_needs_no_quotes_inside():
    Path("log.csv").write_text("supply_temp,main_flow,other,action\n1,2,3,0.5\n2,3,4,0.7\n")
    facts = cli("inspect", "log.csv", "--data.observations=[*_temp,*_flow]", "--json").json
    assert [column["name"] for column in facts["columns"]] == ["supply_temp", "main_flow", "action"]


def test_a_normalised_score_is_given_only_at_the_length_of_its_references():
    keys = {**SMALL, "env.external.env_name": "Hopper-v5", "eval.n_eval_episodes": 1}
    run = rlx.train("bc", random_episodes("Hopper-v5", 3), keys)
    assert run.members[0].normalized_score is not None
    done = cli("evaluate", run.run_dir, "--eval.max_episode_steps=20", "--json")
    assert done.json["members"][0]["normalized_score"] is None and "references are for 1,000 steps" in done.err
    short = rlx.train("bc", random_episodes("Hopper-v5", 3), {**keys, "eval.max_episode_steps": 20})
    assert short.members[0].normalized_score is None
