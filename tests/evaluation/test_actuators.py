"""Previous actions and rate limits, from the batch to the served model."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlx
from benchmarks.harness.commands import cli, flags, refused
from benchmarks.harness.samples import SMALL
from rlx.algorithms import registry
from tests.support.heater import HYBRID, KEYS, STEPS, heater_log, step
from tests.support.loops import make_loop
from tests.support.settings import small

MOVES = {**KEYS, "data.max_move": 8, "data.history": 2}
SMALL_DYNAMICS = {"env.learned": {"train_steps": 40, "elites": 2, "prob": {"hidden_sizes": [16], "models": 2}}}
CONTINUOUS = [name for name in registry.names() if (form := registry.forms(name).get(False)) and form.learns_offline]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    heater_log(30).to_csv(path := tmp_path_factory.mktemp("heater") / "log.csv", index=False)
    return path


@pytest.fixture(scope="module")
def run(log):
    """Its rate is so high that it asks for the largest moves."""
    return rlx.train(
        "td3_bc", log, {**SMALL, **MOVES, "hp.learning_rate": 0.05, "hp.alpha": 1e3}, out=log.parent / "run"
    ).run_dir


def test_a_batch_holds_moves_and_the_actions_before():
    table = {
        "episode": [0, 0, 0, 1, 1],
        "obs": [1, 2, 3, 4, 5],
        "next_obs": [2, 3, 9, 5, 6],
        "action": [10, 30, 20, 90, 100],
    }
    pd.DataFrame(table).to_csv("log.csv", index=False)
    keys = {"data.max_move": 40, "data.history": 2, "data.action_bounds": [0, 100], "data.observation_scaler": "none"}
    loop = make_loop("bc", "log.csv", keys)
    batch = loop.data.transitions.at(
        np.array([[0, 2, 3, 4]]), ["observations", "next_observations", "actions", "next_actions"]
    )
    # A frame is the previous action, scaled to [-1, 1], and then the reading. A first step follows its own action.
    seen = [[-0.8, 1, -0.8, 1], [-0.8, 2, -0.4, 3], [0.8, 4, 0.8, 4], [0.8, 4, 0.8, 5]]
    following = [[-0.8, 1, -0.8, 2], [-0.4, 3, -0.6, 9], [0.8, 4, 0.8, 5], [0.8, 5, 1, 6]]
    np.testing.assert_allclose(batch.observations[0].T, seen, atol=1e-6)
    np.testing.assert_allclose(batch.next_observations[0].T, following, atol=1e-6)
    assert batch.actions.flatten().tolist() == [0, -0.25, 0, 0.25]
    assert batch.next_actions.flatten()[[0, 2]].tolist() == [0.5, 0.25]
    assert loop.problem.units.first_action == (50,)


def test_a_policy_sees_what_training_saw(log, run):
    rows, loop = pd.read_csv(log)[:5], make_loop("td3_bc", log, MOVES)
    seen, policy = [], rlx.load_policy(run)
    policy.algorithm.act = lambda observations: seen.append(observations) or observations[:, :1]
    for place in range(5):
        policy.act(rows.iloc[place], previous_actions=rows.iloc[max(place - 1, 0)])
    trained_on = loop.data.transitions.at(np.arange(5)[None], ["observations"]).observations
    np.testing.assert_allclose(np.concatenate(seen, axis=2), trained_on, atol=1e-5)


@given(st.floats(-8, 108), st.floats(-500, 500))
def test_no_answer_passes_a_rate_limit_or_a_bound(run, previous, temperature):
    policy = rlx.load_policy(run)
    for _ in range(3):
        (answer,) = policy.act([temperature, 10], previous_actions=previous)
        assert abs(answer - previous) <= 8 and 0 <= answer <= 100
        previous = answer


def test_without_the_keyword_a_policy_goes_on_from_its_last_answer_or_says_that_it_has_none(run):
    policy, told = rlx.load_policy(run), rlx.load_policy(run)
    for _ in range(2):
        with pytest.raises(rlx.UserError, match="previous_actions=applied"):
            policy.act([60, 10])
        first = policy.act([60, 10], previous_actions={"valve": 50})
        told.act([60, 10], previous_actions=[50])
        assert abs(first[0] - 50) > 1
        assert policy.act([61, 10]) == told.act([61, 10], previous_actions=first)
        policy.reset(), told.reset()
    for previous, message in (
        (109, "too far from its bounds"),
        (np.nan, "previous valve is nan"),
        ([1, 2], "has 2 rows"),
    ):
        with pytest.raises(rlx.UserError, match=message):
            policy.act([60, 10], previous_actions=previous)


def test_every_policy_takes_the_keyword(log):
    policy = rlx.load_policy(rlx.train("bc", log, {**SMALL, **KEYS}).run_dir)
    assert policy.act([60, 10], previous_actions=[3]) == policy.act([60, 10])


@pytest.mark.slow
@pytest.mark.parametrize("name", CONTINUOUS)
def test_every_continuous_algorithm_trains_is_rolled_out_and_is_estimated_with_moves(name, pendulum):
    arrays = rlx.load_dataset(pendulum)
    slow = {key: getattr(arrays, key) for key in ("observations", "next_observations", "rewards")}
    slow |= {"actions": 2 * np.sin(np.arange(2000) / 9), "timeouts": np.arange(2000) % 200 == 199}
    keys = {
        "data.max_move": 0.25,
        "data.history": 2,
        "env.external.env_name": "Pendulum-v1",
        "eval.max_episode_steps": 5,
    }
    keys |= {"eval.ope.methods": ["mb_ope"], "eval.ope.mb_ope": {"episode_steps": 3, "rollouts": 2}}
    trained = rlx.train(name, slow, {**small(name), **SMALL_DYNAMICS, **keys})
    assert np.isfinite([trained.members[0].metrics[f"eval/{metric}"] for metric in ("return_mean", "mb_ope")]).all()
    answers = rlx.load_policy(trained.run_dir).act(arrays.observations[:9], previous_actions=np.linspace(-2, 2, 9))
    assert np.abs(answers[:, 0] - np.linspace(-2, 2, 9)).max() <= 0.25


def test_the_learned_environment_keeps_the_rate_limit_and_counts_costs(log):
    keys = {"model.train_schedule": ["d"], "env.learned.dynamic_module_type": "hybrid", "data.limits": {0: [None, 61]}}
    env = rlx.load_learned_env(rlx.train("bc", log, {**SMALL, **MOVES, **HYBRID, **keys}).run_dir, 2)
    _, info = env.reset(seed=0, options={"observations": [[60, 10], [60, 10]]})
    before = info["previous_actions"]
    observations, *_, info = env.step(before + np.array([[30], [-3]]))
    np.testing.assert_allclose(info["previous_actions"] - before, [[8], [-3]], atol=1e-3)
    np.testing.assert_allclose(observations[:, 0], step(60, info["previous_actions"][:, 0]), atol=0.2)
    assert info["cost"].tolist() == [1, 0]


def test_predict_moves_on_from_the_tables_own_actions(log, run):
    table, policy = pd.read_csv(log)[: STEPS + 3], rlx.load_policy(run)
    table.loc[5, "valve"] = np.nan
    table.to_csv("new.csv", index=False)
    found, wanted = pd.read_csv(io.StringIO(cli("predict", run, "new.csv").out))["valve"], []
    for _, episode in table.groupby("episode"):
        policy.reset()
        applied = episode["valve"].iloc[0]
        for _, row in episode.iterrows():
            wanted.append(policy.act(row, previous_actions=applied)[0])
            applied = wanted[-1] if np.isnan(row["valve"]) else row["valve"]
    np.testing.assert_allclose(found, wanted)
    table.drop(columns="valve").to_csv("readings.csv", index=False)
    assert "the table needs the applied valve" in refused("predict", run, "readings.csv")


@pytest.mark.slow
def test_exported_models_take_previous_actions_and_say_what_is_unfamiliar(log):
    import mlflow
    import onnxruntime

    run = rlx.train("bc", log, {**SMALL, **KEYS, "data.max_move": 8}).run_dir
    facts = [cli("export", run, f"--format={kind}", f"--out={kind}", "--json").json for kind in ("onnx", "mlflow")]
    assert [(each["format_version"], each["max_move"], each["previous_actions"]) for each in facts] == [
        (2, [8], True)
    ] * 2
    readings, previous = np.array([[60.0, 10], [200, 10], [60, 10]]), np.array([[30.0], [100], [150]])
    wanted = rlx.load_policy(run).act(readings[:2], previous_actions=previous[:2])
    actions, unfamiliar = onnxruntime.InferenceSession("onnx").run(
        None, {"observations": readings, "previous_actions": previous}
    )
    np.testing.assert_allclose(actions, [*wanted, [np.nan]], atol=1e-4)
    assert unfamiliar.tolist() == [False, True, True]

    model = mlflow.pyfunc.load_model("mlflow")
    named = pd.DataFrame({"previous_valve": previous[:, 0], "outside": readings[:, 1], "TI1.PV": readings[:, 0]})
    np.testing.assert_allclose(model.predict(named[:2]), wanted, atol=1e-4)
    answer = model.predict(
        {"observations": readings[:2], "previous_actions": previous[:2]}, params={"unfamiliar": True}
    )
    assert json.loads(json.dumps(answer)) == {"actions": actions[:2].tolist(), "unfamiliar": [False, True]}
    for request, message in ((readings, "needs the previous actions"), (named, "too far outside its bounds")):
        with pytest.raises(mlflow.MlflowException, match=message):
            model.predict(request)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data.max_move": 2}, "lets valve move by 2 in a step, but the log moves it further at"),
        ({"data.max_move": [8, 3]}, "a list of 2 numbers for 1 columns"),
        ({"data.max_move": 0}, "must be above 0"),
    ],
)
def test_a_rate_limit_that_does_not_fit_is_refused(log, keys, message):
    assert message in refused("train", "bc", log, *flags({**KEYS, **keys}))


def test_choices_have_no_moves(cartpole):
    assert "are for continuous actions" in refused("train", "bc", cartpole, "--data.previous_actions=true")
