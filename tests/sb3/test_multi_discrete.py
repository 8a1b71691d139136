"""MultiDiscrete actions, from training to export."""

import gymnasium
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from torch.testing import assert_close

import rlx
from benchmarks.harness.commands import cli
from rlx.sb3 import OffPolicy, OnPolicy
from tests.sb3.test_sb3 import BRIEF, BUDGET, LIMIT, ON, saved_policy

NAME = "tests.sb3.test_multi_discrete:Dials-v0"
ROWS = np.random.default_rng(0).normal(size=(30, 2)).astype(np.float32)


class Dials(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (2,))

    def __init__(self, start=(0, 0, 0)):
        self.action_space = gymnasium.spaces.MultiDiscrete([3, 4, 2], start=start)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=2).astype(np.float32), {}

    def step(self, action):
        assert action in self.action_space
        return self.reset()[0], float((action - self.action_space.start).sum()), False, False, {}


gymnasium.register("Dials-v0", f"{__name__}:Dials", max_episode_steps=5)


def test_a_run_ends_as_sb3s_own_learn_and_its_policy_acts_collects_and_exports():
    run = rlx.train_online(OnPolicy(PPO, **ON), NAME, {**BRIEF, "online.num_envs": 2}, out="run")
    envs = make_vec_env("Dials-v0", 2, env_kwargs={"max_episode_steps": LIMIT})
    model = PPO("MlpPolicy", envs, seed=3, device="cpu", **ON).learn(BUDGET)
    assert_close(saved_policy("run"), dict(model.policy.state_dict()), atol=0, rtol=0)
    wanted = model.predict(ROWS, deterministic=True)[0]
    np.testing.assert_array_equal(rlx.load_policy("run").act(ROWS), wanted, strict=True)
    assert rlx.evaluate("run")["members"][0]["value"] == run.members[0].metrics["eval/return_mean"]

    cli("export", "run", "--format=sb3", "--out=model.zip")
    np.testing.assert_array_equal(PPO.load("model.zip", envs).predict(ROWS, deterministic=True)[0], wanted)
    for out, amount in (("new", "--episodes=4"), ("met", "--experience")):
        cli("collect", NAME, "--policy=run", amount, f"--out={out}")
        np.testing.assert_array_equal((data := rlx.load_dataset(out)).actions.sum(axis=1), data.rewards)
    assert data.spaces.action_levels == ((0, 1, 2), (0, 1, 2, 3), (0, 1))


@pytest.mark.slow
def test_settings_need_not_start_at_0_and_onnx_holds_the_statistics():
    import onnxruntime

    strategy, start = OnPolicy(PPO, **ON, normalize={"clip_obs": 1}), [-1, 5, 0]
    rlx.train_online(strategy, lambda: gymnasium.make("Dials-v0", start=start), BRIEF, out="run")
    wanted = strategy.model.predict(strategy.model.env.normalize_obs(ROWS), deterministic=True)[0] + start
    np.testing.assert_array_equal(rlx.load_policy("run").act(ROWS), wanted)
    cli("export", "run", "--format=onnx", "--out=policy.onnx")
    given, _ = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": ROWS.astype(float)})
    np.testing.assert_array_equal(given, wanted)


@pytest.mark.parametrize(("algorithm", "name"), [("sac", "sac"), ("ppo", "ppo"), (OffPolicy(DQN), "DQN")])
def test_other_algorithms_refuse_them_by_name(algorithm, name):
    with pytest.raises(rlx.UserError, match=f"MultiDiscrete, which {name} cannot take"):
        rlx.train_online(algorithm, NAME, BRIEF)
