"""Small datasets and sweep files."""

import json
from pathlib import Path

import numpy as np

SMALL = {"hp.hidden_sizes": [16, 16], "train.batch_size": 32, "train.total_train_steps": 40, "tracking.enabled": False}


def write_hdf5(path, **arrays):
    import h5py

    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def random_episodes(env_id, episodes):
    import gymnasium

    env, rows = gymnasium.make(env_id), []
    env.action_space.seed(0)
    for episode in range(episodes):
        observation, done = env.reset(seed=episode)[0], False
        while not done:
            action = env.action_space.sample()
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, following, terminated, truncated))
            observation, done = following, terminated or truncated
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    return {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def pendulum_arrays(episodes):
    return random_episodes("Pendulum-v1", episodes)


def write_sweep(path, config, **rest):
    Path(path).write_text(json.dumps({"config": {**SMALL, **config}, **rest}, default=str))
    return path
