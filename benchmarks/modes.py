"""A log with two modes, over 3 seeds: what `bc`, `flow_bc` and `fql` make of it.

    python benchmarks/modes.py [NAME ...]

A cart passes an obstacle in the middle of a lane. Half of the logged drivers go left and half go right, both at about
0.6 from the obstacle, which itself moves from one episode to the next. The right earns 1 and the left 0.5. Anything
else, the average of the two included, earns nearly 0. Whatever is not set below is the algorithm's default.
"""

import argparse
from pathlib import Path

import numpy as np

import rlx

SEEDS = [0, 1, 2]
SETTINGS = {
    "hp.hidden_sizes": [64, 64],
    "hp.learning_rate": 1e-3,
    "train.total_train_steps": 5000,
    "data.action_bounds": [-1, 1],
    "tracking.enabled": False,
}
SIDE, NEAR = 0.6, 0.2


def offsets(observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """From the obstacle."""
    return (actions - 0.2 * observations)[:, 0]


def rewards(offset: np.ndarray) -> np.ndarray:
    return sum(pay * np.exp(-(((offset - side) / NEAR) ** 2)) for side, pay in ((-SIDE, 0.5), (SIDE, 1)))


def two_modes(rows: int = 10_000) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(0)
    observations = generator.uniform(-1, 1, (rows, 1))
    actions = 0.2 * observations + generator.choice([-SIDE, SIDE], (rows, 1)) + generator.normal(0, 0.05, (rows, 1))
    paid = rewards(offsets(observations, actions))
    return {"observations": observations, "actions": actions, "rewards": paid, "terminals": np.ones(rows, dtype=bool)}


def outcome(offset: np.ndarray) -> tuple[float, float, float]:
    """The shares of actions near the left mode and the right, and the mean reward."""
    left, right = (float(np.mean(np.abs(offset - side) < NEAR)) for side in (-SIDE, SIDE))
    return left, right, float(rewards(offset).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["bc", "flow_bc", "fql"])
    parser.add_argument("--out", type=Path, default=Path("runs/modes"))
    arguments, log = parser.parse_args(), two_modes()
    states = np.random.default_rng(1).uniform(-1, 1, (10_000, 1))
    found = {"The data": [outcome(offsets(log["observations"], log["actions"]))]}
    for name in arguments.names:
        run = rlx.train(name, log, {**SETTINGS, "train.seeds": SEEDS}, out=arguments.out / name)
        found[f"`{name}`"] = [
            outcome(offsets(states, rlx.load_policy(run.run_dir, seed).act(states))) for seed in SEEDS
        ]
    for label, by_seed in found.items():
        columns = zip(zip(*by_seed, strict=True), (".0%", ".0%", ".2f"), strict=True)
        cells = [", ".join(format(value, form) for value in values) for values, form in columns]
        print(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
