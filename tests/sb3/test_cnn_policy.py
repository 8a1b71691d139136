"""Stable-Baselines3's CnnPolicy, on an environment whose observations are images."""

import gymnasium
import numpy as np
import pytest
import torch

import rlx
from benchmarks.chase import play
from benchmarks.harness.commands import cli

sb3 = pytest.importorskip("stable_baselines3")
OPTIONS = {"size": 36, "discrete": True}
SMALL = {"features_extractor_kwargs": {"features_dim": 16}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("PPO", {"n_steps": 24, "batch_size": 24, "n_epochs": 1}),
        ("DQN", {"buffer_size": 100, "learning_starts": 30, "batch_size": 4}),
    ],
)
def test_it_trains_as_sb3_does_and_acts_on_images_as_logged(name, arguments):
    arguments = {**arguments, "policy_kwargs": SMALL}
    settings = {"hp.algorithm": name, "hp.arguments": arguments, "env.external.env_kwargs": OPTIONS}
    settings |= {"online.budget": 48, "online.num_envs": 1, "train.seeds": [0], "eval.n_eval_episodes": 1}
    rlx.train_online("sb3", "Chase-v0", {**settings, "tracking.uri": None, "train.device": "cpu"}, out="run")
    assert cli("export", "run", "--format", "sb3", "--out", "model.zip").status == 0

    kind, images = getattr(sb3, name), play(1, **OPTIONS)["observations"]
    own = kind("CnnPolicy", gymnasium.make("Chase-v0", **OPTIONS), seed=0, device="cpu", **arguments).learn(48)
    for key, weights in kind.load("model.zip", device="cpu").policy.state_dict().items():
        assert torch.allclose(weights, own.policy.state_dict()[key], atol=1e-6), key
    assert np.array_equal(rlx.load_policy("run").act(images), own.predict(images, deterministic=True)[0])
