"""A heated tank whose answers are known: the temperature moves a fifth of the way to 20 + the valve's opening."""

import numpy as np
import pandas as pd

from benchmarks.harness.samples import SMALL

KEYS = {"data.observations": ["TI1.PV", "outside"], "data.actions": ["valve"], "data.action_bounds": [0, 100]}
HYBRID = {
    "env.learned": {"train_steps": 600, "hybrid": {"hidden_sizes": [16], "reward_hidden_sizes": [32], "models": 2}}
}
SVG = {
    **SMALL,
    **HYBRID,
    "hp.horizon": 10,
    "hp.clone_steps": 100,
    "hp.learning_rate": 1e-2,
    "train.total_train_steps": 150,
}
STEPS = 40


def step(temperature, valve):
    return temperature + 0.2 * (20 + valve - temperature)


def heater_log(episodes=100, dither=15.0, seed=0):
    """The valve wanders around 40, by at most 8 a step. The reward is the temperature, so hotter is better."""
    random = np.random.default_rng(seed)
    temperature, valve = random.normal(60, 4, episodes), random.normal(40, dither / 2, episodes)
    outside, rows = random.normal(10, 3, episodes), []
    for time in range(STEPS):
        valve = valve + np.clip(
            0.2 * (40 - valve) + 0.2 * (60 - temperature) + random.normal(0, dither / 3, episodes), -8, 8
        )
        following = step(temperature, valve)
        columns = {"episode": np.arange(episodes), "time": time, "TI1.PV": temperature, "outside": outside}
        rows.append(pd.DataFrame({**columns, "valve": valve, "reward": following / 10}))
        temperature, outside = following, outside + random.normal(0, 0.2, episodes)
    return pd.concat(rows).sort_values(["episode", "time"], ignore_index=True)


def run_heater(policy, episodes=20):
    """The temperatures and the valve's openings, as [step, episode]."""
    temperature, valve, path = np.linspace(54, 64, episodes), np.full(episodes, 40.0), []
    policy.reset()
    for _ in range(STEPS):
        valve = policy.act(np.column_stack([temperature, np.full(episodes, 10)]), previous_actions=valve)[:, 0]
        temperature = step(temperature, valve)
        path.append((temperature, valve))
    return np.swapaxes(path, 0, 1)
