"""Whatever runs a policy that draws its actions, or remembers, runs it as it is deployed, or refuses."""

import dataclasses
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, refused
from benchmarks.harness.samples import SMALL
from rlx.core.streams import stream
from rlx.verdicts import by_models
from rlx.verdicts.panel import convene
from rlx.verdicts.replay import Replayer
from tests.support.heater import KEYS, heater_log
from tests.support.judged import JUDGE
from tests.support.loops import make_loop
from tests.support.settings import small

OWN = {"imports": [str(ROOT / "tests/support/cued.py")], "train.total_train_steps": 1, "tracking.enabled": False}
BOUNDS = {"data.action_bounds": [-1, 1]}
PENDULUM = {"env.external.env_name": "Pendulum-v1", "eval.max_episode_steps": 6, "eval.n_eval_episodes": 2}
ROWS = np.zeros((50, 1))


def log_of(actions, reward=np.square):
    """Episodes that end, from `actions` [episode, step]. The observation is the step's number."""
    times = np.indices(actions.shape)[1].reshape(-1, 1).astype(float)
    flat, ends = actions.reshape(-1, 1), times[:, 0] == actions.shape[1] - 1
    arrays = {"observations": times, "next_observations": times + 1, "actions": flat, "terminals": ends}
    return {**arrays, "rewards": reward(flat[:, 0])}


TWO_STEPS = log_of(np.random.default_rng(0).uniform(-1, 1, (1000, 2)))


def trained(name, log=TWO_STEPS, settings=None):
    return rlx.train(name, log, {**OWN, **BOUNDS, **(settings or {})}, out=name)


def test_noise_is_new_at_each_step_and_episode_and_the_same_for_a_seed():
    run = trained("coin").run_dir
    policy = rlx.load_policy(run)
    first, second = policy.act(ROWS), policy.act(ROWS)
    assert_allclose(np.unique(first), [-0.8, 0.8])
    assert_array_equal(rlx.load_policy(run).act(ROWS), first)
    policy.reset()
    later = policy.act(ROWS)
    policy.reset(seed=7)
    other = policy.act(ROWS)
    assert len({each.tobytes() for each in (first, second, later, other)}) == 4
    policy.reset(seed=0)
    assert_array_equal([policy.act(ROWS), policy.act(ROWS)], [first, second])
    with pytest.raises(rlx.UserError, match="seed must be"):
        policy.reset(seed=-1)


def test_a_noisy_score_is_the_same_again_and_without_neighbours_or_their_longer_episodes():
    def scores(live):
        settings = {"train.seeds": [0, 1], "env.external.env_name": "InvertedPendulum-v5", "eval.n_eval_episodes": 25}
        loop = make_loop("flow_bc", "log.npz", settings)
        return [loop.policy.score(loop.scorer, each, loop.config.eval) for each in live]

    generator = np.random.default_rng(0)
    arrays = {"observations": generator.normal(size=(40, 4)), "actions": generator.uniform(-3, 3, (40, 1))}
    np.savez("log.npz", **arrays, rewards=np.ones(40), terminals=np.arange(40) % 10 == 9)
    both, first, second = scores([[True, True], [True, False], [False, True]])
    assert np.ptp(both[0].returns) > 0
    assert_array_equal([first[0].returns, second[1].returns], [both[0].returns, both[1].returns])


@pytest.mark.parametrize("method", ["fqe", "mb_ope"])
def test_an_estimate_values_the_noise_that_is_deployed(method):
    assert estimated("coin", method) == pytest.approx(1.28, abs=0.1)  # twice 0.8², where no noise would earn 0


def estimated(name, method, log=TWO_STEPS):
    fit = {"hidden_sizes": [32, 32], "learning_rate": 5e-3}
    settings = {"train.discount": 1, "eval.ope.methods": [method]}
    if method == "fqe":
        settings["eval.ope.fqe"] = {**fit, "train_steps": 400, "update_freq": 50, "batch_size": 64}
    else:
        settings["env.learned"] = {"prob": {**fit, "models": 2}, "elites": 2, "train_steps": 500, "batch_size": 64}
    return trained(name, log, settings).members[0].metrics[f"eval/{method}"]


def test_model_rollouts_pay_a_policy_and_tell_it_its_last_action():
    # 0.5 earns 5, and then 5 / 20 - 0.5 / 2 = 0 earns 0. Without the reward or the action it would be 2.5 or 7.5.
    log = {**TWO_STEPS, "rewards": 10 * TWO_STEPS["actions"][:, 0]}
    assert estimated("echo", "mb_ope", log) == pytest.approx(5, abs=0.7)


@pytest.mark.parametrize("name", ["counter", "echo"])
def test_fqe_refuses_a_policy_with_memory(name):
    with pytest.raises(rlx.UserError, match=f"{name} remembers earlier steps. Use mb_ope"):
        trained(name, settings={"eval.ope.methods": ["fqe"]})
    assert "remembers earlier steps" in refused("evaluate", trained(name).run_dir, "--method", "fqe")


@pytest.mark.parametrize(
    ("name", "actions"),
    [("counter", [0, 0.1, 0.2, 0.3]), ("echo", [0.5, -0.2, 0.08, -0.032])],  # with rewards of 2a, each is -0.4 the last
)
def test_held_out_error_and_support_follow_each_episode(name, actions):
    log = log_of(np.tile(actions, (20, 1)), lambda action: 2 * action)
    metrics = trained(name, log, {"data.held_out": 0.25}).members[0].metrics
    found = [metrics[key] for key in ("eval/held_out_error", "support/action_gap", "support/unsupported")]
    assert_allclose(found, 0, atol=1e-6)


def test_rollouts_and_collecting_pass_the_rewards(pendulum):
    run, env, returns = rlx.train("echo", pendulum, {**OWN, **PENDULUM}), gymnasium.make("Pendulum-v1"), np.zeros(2)
    for episode, seed in enumerate(stream(0, "evaluation").integers(2**31, size=2)):
        env.reset(seed=int(seed))
        action = 0.5
        for _ in range(6):
            reward = env.step(np.array([2 * action]))[1]
            action, returns[episode] = np.clip(reward / 20 - action / 2, -1, 1), returns[episode] + reward
    assert run.members[0].return_mean == pytest.approx(returns.mean(), rel=1e-5)
    assert_allclose(rlx.evaluate(run.run_dir).members[0]["returns"], returns, rtol=1e-5)

    assert cli("collect", "Pendulum-v1", "--policy", run.run_dir, "--episodes=1", "--out=made").status == 0
    made = rlx.load_dataset("made")
    wanted = (made.rewards[:-1] / 10 - made.actions[:-1, 0] / 2).clip(-2, 2)
    assert_allclose(made.actions[1:, 0], wanted, atol=1e-5)


def test_a_deployed_policy_needs_each_reward_and_takes_the_applied_action():
    policy = rlx.load_policy(trained("echo").run_dir)
    assert_allclose(policy.act(ROWS[:2], reward=99), 0.5)  # a first step has no reward to read
    for wrong, message in ((None, "echo acts on the reward"), ([1, np.nan], "finite"), ([1, 2, 3], "for each row")):
        with pytest.raises(rlx.UserError, match=message):
            policy.act(ROWS[:2], reward=wrong)
    with pytest.raises(rlx.UserError, match=r"Call reset\(\)"):
        policy.act(ROWS[:3], reward=[1, 2, 3])
    assert_allclose(policy.act(ROWS[:2], reward=[1, 2])[:, 0], [-0.2, -0.15], atol=1e-6)
    assert_allclose(policy.act(ROWS[:2], reward=[0, 0], previous_actions=[1, -1])[:, 0], [-0.5, 0.5])
    with pytest.raises(rlx.UserError, match="echo acts on the reward"):
        policy.act(ROWS[:2])


def test_what_cannot_give_rewards_or_reset_refuses_by_name(pendulum):
    from rlx.rllib import algorithm_class

    run = rlx.train("dt", pendulum, {**small("dt"), "train.total_train_steps": 1, "eval.n_eval_episodes": 0}).run_dir
    Path("rows.csv").write_text("1,0,0\n")
    assert "dt acts on the reward" in refused("predict", run, "rows.csv")
    assert "dt cannot be exported" in refused("export", run, "--format", "onnx", "--out", "policy.onnx")
    config = algorithm_class("dt").get_default_config().offline_data(input_=pendulum).environment("Pendulum-v1")
    with pytest.raises(rlx.UserError, match="dt has memory"):
        config.evaluation(evaluation_interval=1, evaluation_num_env_runners=1).check()


def test_the_judge_replays_a_policy_with_its_rewards_and_doubts_what_it_saw_only_part_of(monkeypatch):
    replays, replay = [], Replayer.replay
    monkeypatch.setattr(Replayer, "replay", lambda *given: replays.append(replay(*given)) or replays[-1])
    monkeypatch.setattr("rlx.verdicts.replay._LONGEST", 20)
    monkeypatch.setattr("rlx.verdicts.by_models.Vetoes.against", lambda *_: [])
    monkeypatch.setattr(by_models, "convene", lambda *given: dataclasses.replace(convene(*given), failure=None))
    heater_log().to_csv("log.csv", index=False)
    run = rlx.train("echo", "log.csv", {**OWN, **KEYS, "train.seeds": [0, 1]}).run_dir
    found = rlx.judge(run, {"env.learned": {**JUDGE["env.learned"], "train_steps": 20}}).candidates[0]
    for paths in replays[0]:
        actions = paths.actions[..., 0] / 50 - 1
        assert_allclose(actions[1:], paths.rewards[:-1] / 20 - actions[:-1] / 2, atol=1e-5)
    assert found["verdict"] != "likely_better"
    assert "echo remembers its whole episode" in found["reasons"][0]


@pytest.mark.slow
def test_an_exported_flow_takes_its_noise_as_an_input(pendulum):
    import mlflow.pyfunc
    import onnxruntime

    from rlx.export.tracked import _load_pyfunc

    keys = {**SMALL, "hp.flow_steps": 2, "data.max_move": 4, "data.history": 2, "eval.n_eval_episodes": 0}
    run = rlx.train("flow_bc", pendulum, {**keys, "hp.candidates": 2}).run_dir
    assert cli("export", run, "--format", "mlflow", "--out", "model").status == 0
    session = onnxruntime.InferenceSession(next(Path("model").rglob("policy.onnx")))
    assert json.loads(session.get_modelmeta().custom_metadata_map["rlx"])["noise_size"] == 2

    seen = {"observations": np.tile([1.0, 0, 0], (3, 2, 1)), "previous_actions": np.zeros((3, 2, 1))}
    noise = stream(0, "acting").standard_normal((3, 2), dtype=np.float32).astype(np.float64)
    wanted = rlx.load_policy(run).act(seen["observations"][:, 0], previous_actions=np.zeros(3))
    assert np.ptp(wanted) > 0.01
    assert_allclose(session.run(None, {**seen, "noise": noise})[0], wanted, atol=1e-5)
    assert np.isnan(session.run(None, {**seen, "noise": noise * np.nan})[0]).all()
    for model in (mlflow.pyfunc.load_model("model"), _load_pyfunc(run)):
        assert_allclose(model.predict({**seen, "noise": noise}), wanted, atol=1e-5)
        assert not np.array_equal(model.predict(seen), model.predict(seen))
        with pytest.raises(mlflow.MlflowException, match="noise must be"):
            model.predict({**seen, "noise": noise[:2]})


def test_the_rllib_module_takes_rewards(pendulum):
    from rlx.rllib import algorithm_class

    config = algorithm_class("dt").get_default_config().offline_data(input_=pendulum)
    algorithm = config.training(settings={**small("dt"), "train.total_train_steps": 5}).build_algo()
    algorithm.train()
    module, policy = algorithm.get_module(), rlx.load_policy(algorithm.save_to_path("checkpoint"))
    algorithm.stop()
    for rewards in (None, torch.tensor([-1.0, -9.0])):
        found = module.forward_inference({"obs": torch.ones(2, 3), "rewards": rewards})["actions"]
        assert_allclose(found, policy.act(np.ones((2, 3)), reward=rewards), atol=1e-6)
    with pytest.raises(rlx.UserError, match="dt acts on the reward"):
        module.forward_inference({"obs": torch.ones(2, 3)})
