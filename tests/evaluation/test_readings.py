"""What a policy takes as readings, and what it refuses: names, overflow, masks and absurd values."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_array_equal

import rlx
from benchmarks.harness.commands import cli
from benchmarks.harness.samples import SMALL, pendulum_arrays, write_hdf5
from rlx import d2c
from rlx.config.loading import build_config
from rlx.core.spaces import Part, Spaces, column_names, plain_layout
from rlx.data.units import Scaler, Units
from rlx.evaluation.trained_policy import TrainedPolicy
from rlx.training.stack import build_stack

TINY = {**SMALL, "train.total_train_steps": 2, "eval.n_eval_episodes": 0}
NAMES = ["observations[0]", "observations[1]", "observations[2]"]
ROWS = np.random.default_rng(0).normal(size=(60, 3))


def arrays(observations=ROWS):
    return {"observations": observations, "actions": np.tanh(ROWS[:, :1]), "timeouts": np.arange(60) % 20 == 19}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    vae = {"model.train_schedule": ["vae_s", "agent"], "train.phases.vae_s": {"train_steps": 2, "hidden_sizes": [8]}}
    return rlx.load_policy(rlx.train("bc", arrays(), {**TINY, **vae}, out=tmp_path_factory.mktemp("run")).run_dir)


def untrained(layout, logged=None, history=1):
    """A policy whose scaler changes nothing."""
    names = column_names(layout)
    spaces = Spaces(layout=layout, observation_names=names, action_names=("valve",))
    scaler = Scaler((0.0,) * len(names), (1.0,) * len(names))
    units = Units(spaces=spaces, observations=scaler, history=history, action_low=(0.0,), action_high=(1.0,))
    stack = build_stack(build_config(SMALL, {"model.model_name": "bc"}), units, torch.device("cpu"))
    return TrainedPolicy(stack, 0, logged)


@pytest.mark.parametrize("method", ["act", "distance"])
def test_a_policy_trained_on_arrays_takes_columns_by_name(policy, method):
    answer, turned = getattr(policy, method), pd.DataFrame(ROWS, columns=NAMES)[NAMES[::-1]]
    wanted = answer(ROWS)
    for given in (turned, turned.to_dict("list"), turned.to_records(), pa.table(turned), pd.DataFrame(ROWS)):
        assert_array_equal(answer(given), wanted)
    for given in (turned.iloc[0], dict(turned.iloc[0]), pd.Series(ROWS[0])):
        assert_array_equal(answer(given), answer(ROWS[0]))
    for given in (
        pd.DataFrame(ROWS, columns=list("abc")),
        pd.DataFrame(ROWS)[[2, 1, 0]],
        pd.Series(ROWS[0], list("abc")),
    ):
        with pytest.raises(rlx.UserError, match=r"lacks observations\[0\].*to_numpy\(\)"):
            answer(given)


def test_a_policy_trained_on_a_table_takes_an_unnamed_frame_by_position():
    table = pd.DataFrame(ROWS, columns=["flow", "temp", "action"])
    policy = rlx.load_policy(rlx.train("bc", table, TINY, out="run").run_dir)
    assert_array_equal(policy.act(pd.DataFrame(ROWS[:, :2])), policy.act(table))


def test_a_nested_observation_is_taken_by_its_keys_or_by_its_flat_names():
    policy = untrained((Part(("arm",), (2,)), Part(("mode",), (), (5, 2))))
    wanted = policy.act({"mode": 6, "arm": [0.1, 0.2]})
    assert policy.act({"mode[1]": 1, "mode[0]": 0, "arm[1]": 0.2, "arm[0]": 0.1}) == wanted
    for given, message in (
        ({"mode": 7, "arm": [0.1, 0.2]}, "one of its choices"),
        ({"mode": np.nan, "arm": [0.1, 0.2]}, "one of its choices"),
        ({"mode": [5, 6], "arm": [[0.1, 0.2]]}, "same number of rows"),
        ({"arm": [0.1, 0.2]}, "keys arm, mode"),
    ):
        with pytest.raises(rlx.UserError, match=message):
            policy.act(given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1e39, 0, 0], r"observations\[0\] is 1e\+39 in row 0. That is too large"),
        ([0, 3e38, 3e38], "too large"),
        ([10**400, 0, 0], "no numbers"),
        (np.array([1j, 0, 0]), "no numbers"),
        (np.ma.array([0, 1, 0], mask=[0, 1, 0]), r"observations\[1\] is nan.*masked"),
        ([np.ma.array([0, 1, 0], mask=[0, 1, 0])], "masked"),
        (dict(zip(NAMES, [[0], np.ma.array([1], mask=True), [0]], strict=True)), "masked"),
        ([[0, 0, 0], [0, 0]], "unequal length"),
        (dict(zip(NAMES, [[0], [0, 1], [0]], strict=True)), "same number of rows"),
        (pd.DataFrame([[0, 0, 0, 1]], columns=[*NAMES, NAMES[2]]), r"2 columns named observations\[2\]"),
    ],
)
def test_input_that_holds_no_reading_is_refused_and_leaves_the_history_alone(given, message):
    policy, undisturbed = (untrained(plain_layout(3), history=3) for _ in range(2))
    assert policy.act(ROWS[0]) == undisturbed.act(ROWS[0])
    with pytest.raises(rlx.UserError, match=message):
        policy.act(given)
    assert policy.act(ROWS[1]) == undisturbed.act(ROWS[1])


@pytest.mark.parametrize("scaler", ["standard", "min_max", "none"])
def test_a_reading_is_absurd_beyond_1000_of_the_log_s_deviations_whatever_the_scaler(scaler):
    seen = ROWS * [1, 0.01, 0] + [0, 500, 3]
    policy = rlx.load_policy(rlx.train("bc", arrays(seen), {**TINY, "data.observation_scaler": scaler}).run_dir)
    logged = rlx.load_dataset(arrays(seen)).observations.astype(np.float64)
    mean, step = logged.mean(axis=0), np.array([0, logged[:, 1].std(), 0])
    assert np.isfinite(policy.act([mean - 999 * step, mean + 999 * step, [0, 500, -9999]])).all()
    for sign in (-1, 1):
        with pytest.raises(rlx.UserError, match=r"observations\[1\] is .* in row 1. That is over 1,000 deviations"):
            policy.act([mean, mean + sign * 1001 * step])


def test_distance_answers_for_a_row_that_act_refuses(policy):
    with pytest.raises(rlx.UserError, match="is -9999"):
        policy.act([-9999, 0, 0])
    assert (policy.distance([[-9999, 0, 0], [1e39, 0, 0]]) > 1).all()


def test_a_flag_that_is_rarely_set_or_rarely_clear_is_not_absurd():
    share = 1e-7
    policy = untrained(plain_layout(2), Scaler((share, 1 - share), (np.sqrt(share * (1 - share)),) * 2))
    assert np.isfinite(policy.act([[1, 0], [0, 1]])).all()
    with pytest.raises(rlx.UserError, match="deviations"):
        policy.act([2, 1])


def test_a_policy_with_no_log_finds_nothing_absurd():
    assert np.isfinite(untrained(plain_layout(3)).act([-9999, 1e9, 0])).all()


def narrow_log():
    """A log of Pendulum beside which every state of the real one is absurd."""
    logged = pendulum_arrays(1)
    return {**logged, **{key: 1e-5 * logged[key] for key in ("observations", "next_observations")}}


def test_rlx_s_own_rollouts_act_on_absurd_readings():
    settings = {**TINY, "env.external.env_name": "Pendulum-v1", "eval.n_eval_episodes": 1}
    run = rlx.train("bc", narrow_log(), settings, out="run")
    with pytest.raises(rlx.UserError, match="deviations"):
        rlx.load_policy("run").act(gymnasium.make("Pendulum-v1").reset(seed=0)[0])
    assert cli("evaluate", "run", "--json").json["members"][0]["value"] == pytest.approx(run.members[0].return_mean)
    collected = cli("collect", "Pendulum-v1", "--policy", "run", "--episodes", 1, "--out", "collected", "--json")
    assert collected.json["transitions"] == 200


def test_a_d2c_policy_refuses_an_absurd_state_except_in_bm_eval(tmp_path):
    write_hdf5("narrow.hdf5", **narrow_log())
    external = {"env_name": "Pendulum-v1", "data_file_path": str(tmp_path / "narrow"), "state_normalize": False}
    settings = {"model": {"model_name": "bc"}, "env": {"external": external}, "eval": {"n_eval_episodes": 1}}
    Path("config.json5").write_text(json.dumps({**settings, "tracking": {"enabled": False}}))
    config = d2c.ConfigBuilder(d2c.Flags(), "config.json5", tmp_path).build_config()
    agent = d2c.make_agent(config, data=d2c.Data(config).data)
    policy = agent.test_policies["main"]
    agent.test_policies["halved"] = lambda state: policy(state) / 2
    scores = d2c.bm_eval(agent, d2c.benchmark_env(config), config).eval(0)
    assert np.isfinite([scores["main-episode_mean_score"], scores["halved-episode_mean_score"]]).all()
    with pytest.raises(rlx.UserError, match="deviations"):
        policy(np.array([1.0, 0, 0]))
