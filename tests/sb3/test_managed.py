"""A model of the user's, callbacks and VecNormalize. SB3's own `learn` is the reference."""

import copy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize
from torch.testing import assert_close

import rlx
from benchmarks.harness.commands import cli, refused
from rlx.sb3 import Managed, OnPolicy
from tests.sb3.test_sb3 import BRIEF, BUDGET, DRIFT, LIMIT, OFF, ON, Quick, saved_policy, strategy_of

SHORT = {**BRIEF, "online.budget": 40}
ROWS = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)


def envs(name="Pendulum-v1", count=1):
    return make_vec_env(name, count, env_kwargs={"max_episode_steps": LIMIT, "render_mode": None})


def built(algorithm, env, arguments):
    return algorithm("MlpPolicy", env, seed=3, device="cpu", **copy.deepcopy(arguments))


def weights(model):
    return {key: value.clone() for key, value in model.policy.state_dict().items()}


class Watch(callbacks.BaseCallback):
    """Notes all that it is shown, changes the rewards, and draws random numbers."""

    def __init__(self, fail_at=None):
        super().__init__()
        self.seen, self.fail_at = [], fail_at

    def _on_step(self):
        if self.num_timesteps == self.fail_at:
            raise OSError("the callback fails")
        shown = [self.locals[name].tolist() for name in ("new_obs", "rewards", "dones", "actions")]
        ends = [(i["episode"]["l"], i["terminal_observation"].tolist()) for i in self.locals["infos"] if "episode" in i]
        self.seen.append((self.num_timesteps, shown, ends, np.random.random()))
        self.locals["rewards"] *= 2
        return True

    def _on_training_start(self):
        self.seen.append(("start", self.locals["total_timesteps"], self.training_env.num_envs))

    def _on_rollout_start(self):
        self.seen.append("rollout")

    def _on_rollout_end(self):
        self.seen.append("collected")

    def _on_training_end(self):
        self.seen.append("end")


@pytest.mark.parametrize("managed", [False, True])
@pytest.mark.parametrize(
    ("algorithm", "count", "arguments", "normalize"),
    [(PPO, 2, {**ON, "n_steps": 12}, {"clip_obs": 1.5}), (TD3, 3, {**OFF, **DRIFT, "train_freq": 4}, {"gamma": 0.9})],
)
def test_with_callbacks_and_vecnormalize_a_run_ends_as_sb3s_own_learn(algorithm, count, arguments, normalize, managed):
    ours, theirs = Watch(), Watch()
    wanted = built(algorithm, VecNormalize(envs(count=count), **normalize), arguments).learn(BUDGET, theirs)
    if managed:  # it brings its own seed and number of environments
        strategy = Managed(built(algorithm, VecNormalize(envs(count=count), **normalize), arguments), ours)
        own = {"train.seeds": [0]}
    else:
        strategy = strategy_of(algorithm, {**arguments, "normalize": normalize, "callback": ours})
        own = {"online.num_envs": count}
    run = rlx.train_online(strategy, "Pendulum-v1", {**BRIEF, "online.eval_every": 35, **own}, out="run")
    assert ours.seen == theirs.seen
    assert_close(weights(strategy.model), weights(wanted), atol=0, rtol=0)

    actions = wanted.predict(wanted.env.normalize_obs(ROWS), deterministic=True)[0]
    np.testing.assert_allclose(rlx.load_policy("run").act(ROWS), actions, atol=1e-5)
    assert rlx.evaluate("run")["members"][0]["value"] == pytest.approx(run.members[0].metrics["eval/return_mean"])
    exported = cli("export", "run", "--format=sb3", "--out=model.zip", "--json").json
    env = VecNormalize.load(exported["vec_normalize"], envs(count=count))
    loaded = algorithm.load("model.zip", env, device="cpu")
    assert_close(loaded.get_parameters(), wanted.get_parameters(), atol=0, rtol=0)
    for name in ("obs_rms", "ret_rms"):
        assert_close(vars(getattr(env, name)), vars(getattr(wanted.env, name)), atol=0, rtol=0, check_dtype=False)
    assert loaded.learn(1, reset_num_timesteps=False)._n_updates > wanted._n_updates


def test_sb3s_own_callbacks_evaluate_save_and_stop():
    def given(folder):
        judge = VecMonitor(VecNormalize(make_vec_env("CartPole-v1", seed=0), training=False))
        return [
            callbacks.EvalCallback(judge, n_eval_episodes=1, eval_freq=10, best_model_save_path=folder, verbose=0),
            callbacks.CheckpointCallback(20, folder, save_vecnormalize=True),
            callbacks.StopTrainingOnMaxEpisodes(3),
        ]

    with pytest.warns(UserWarning, match="already wrapped"):
        wanted = built(PPO, VecMonitor(VecNormalize(envs("CartPole-v1"))), ON).learn(1000, given("theirs"))
        listed, model = given("ours"), built(PPO, VecMonitor(VecNormalize(envs("CartPole-v1"))), ON)
    run = rlx.train_online(Managed(model, listed), overrides={**BRIEF, "online.budget": 1000})
    assert (run.status, run.members[0].steps) == ("finished", wanted.num_timesteps) and wanted.num_timesteps < 40
    assert run.members[0].metrics["train/eval/mean_reward"] == listed[0].last_mean_reward
    assert_close(weights(model), weights(wanted), atol=0, rtol=0)
    for name in ("best_model", "rl_model_20_steps"):
        assert_close(*(weights(PPO.load(Path(side, name))) for side in ("ours", "theirs")), atol=0, rtol=0)


@pytest.mark.parametrize(("algorithm", "arguments"), [(PPO, ON), (SAC, {**OFF, **DRIFT})])
def test_a_trained_model_goes_on_and_stays_usable(algorithm, arguments):
    model = built(algorithm, env := VecNormalize(envs(count=2)), arguments).learn(32)
    inner, logger, updates, count = env.venv, model.logger, model._n_updates, env.obs_rms.count
    for out, number in (("first", 1), ("second", 2)):
        before = model.num_timesteps
        run = rlx.train_online(model, "Pendulum-v1", {**SHORT, "online.num_envs": number}, out=out)
        assert model.num_timesteps == before + run.members[0].steps and model._n_updates > updates
        assert_close(saved_policy(out), weights(model), atol=0, rtol=0)
        assert (model.env, env.venv, model.logger, model.n_envs, env.num_envs) == (env, inner, logger, 2, 2)
    assert env.obs_rms.count > count + 80
    if algorithm is SAC:
        assert model.replay_buffer.size() * 2 == model.num_timesteps
    steps = model.num_timesteps
    assert model.learn(16, reset_num_timesteps=False).num_timesteps == steps + 16
    model.save("model")
    assert_close(algorithm.load("model", device="cpu").policy.state_dict(), weights(model), atol=0, rtol=0)


@pytest.mark.parametrize(("algorithm", "arguments"), [(PPO, ON), (DQN, OFF)])
def test_the_same_out_resumes_and_a_finished_one_gives_a_new_model_its_weights(algorithm, arguments):
    def new():
        return built(algorithm, VecNormalize(envs("CartPole-v1")), arguments)

    own, model = {**SHORT, "train.save_freq": 20, "online.eval_every": 20}, new()
    with pytest.raises(OSError, match="the callback fails"):
        rlx.train_online(Managed(model, Watch(fail_at=27)), "CartPole-v1", own, out="run")
    rlx.train_online(Managed(model, watch := Watch()), "CartPole-v1", own, out="run")
    assert (watch.n_calls, model.num_timesteps) == (20, 40)
    rlx.train_online(again := new(), "CartPole-v1", own, out="run")
    assert_close(weights(again), weights(model), atol=0, rtol=0)
    np.testing.assert_array_equal(again.env.obs_rms.mean, model.env.obs_rms.mean)


def test_a_loaded_model_fills_its_buffer_before_it_learns_and_each_call_without_out_trains():
    built(DQN, envs("CartPole-v1"), {**OFF, "train_freq": 1}).learn(35).save("model")
    model = DQN.load("model", device="cpu")
    with pytest.raises(rlx.UserError, match="this model has none"):
        rlx.train_online(model)
    for updates in (15, 55):
        rlx.train_online(model, "CartPole-v1", SHORT)
        assert (model._n_updates, model.env) == (updates, None)


def test_a_models_own_instance_is_used_as_it_is_and_a_class_may_fix_its_arguments():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=LIMIT)
    env.unwrapped.max_speed = 0.01
    model = Quick("MlpPolicy", env, device="cpu")
    run = rlx.train_online(Managed(model, watch := Watch()), overrides={**BRIEF, "online.budget": 6})
    speeds = [abs(step[1][0][0][2]) for step in watch.seen if len(step) == 4]
    assert speeds == pytest.approx([0.01] * 6)
    np.testing.assert_allclose(rlx.load_policy(run.run_dir).act(ROWS), model.predict(ROWS, deterministic=True)[0], 1e-3)


def test_what_would_train_or_act_wrongly_is_refused():
    def reach(_, __):
        return model.get_env().set_attr("g", 5)

    built(PPO, VecNormalize(envs()), ON).learn(8).save("scaled")
    model = built(PPO, envs(count=2), ON)
    for message, arguments in {
        "has 2 in a DummyVecEnv": (model, None),
        "observations are": (model, "CartPole-v1"),
        "actions are": (model, lambda: gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1)),
        "VecFrameStack, which rlx would leave out": (built(PPO, VecFrameStack(envs(), 2), ON), "Pendulum-v1"),
        "trained with a VecNormalize": (PPO.load("scaled"), "Pendulum-v1"),
        "FlattenObservation": (built(PPO, envs("CliffWalking-v1"), ON), None),
        "cannot set g in the training environments": (Managed(model, reach), "Pendulum-v1"),
    }.items():
        with pytest.raises(rlx.UserError, match=message):
            rlx.train_online(*arguments, SHORT)
    with pytest.raises(rlx.UserError, match="several seeds"):
        rlx.train_online(OnPolicy(PPO, callback=Watch()), "Pendulum-v1", {**SHORT, "train.seeds": [0, 1]})
    assert model.learn(16).num_timesteps == 16


def test_an_export_names_what_it_lacks_and_takes_the_best_step():
    own = {**SHORT, "online.eval_every": 8}
    rlx.train_online(OnPolicy(PPO, **ON, learning_rate=lambda left: 0.01 * left), "Pendulum-v1", own, out="run")
    done = cli("export", "run", "--format=sb3", "--out=best.zip", "--step=best", "--json").json
    assert done["vec_normalize"] is None and "learning_rate" in done["warnings"][-1]
    actions = PPO.load("best.zip").predict(ROWS, deterministic=True)[0]
    np.testing.assert_allclose(actions, rlx.load_policy("run", step="best").act(ROWS), atol=1e-5)
    assert "must end in .zip" in refused("export", "run", "--format=sb3", "--out=model")
    rlx.train_online("ppo", "Pendulum-v1", {**SHORT, "hp.rollout_length": 40}, out="own")
    assert "this one is of ppo" in refused("export", "own", "--format=sb3", "--out=own.zip")
