"""How well FQE and the model-based estimate rank 12 policies, which are fixed beforehand.

    python benchmarks/estimates.py Pendulum-v1 pendulum_random_v1.1.0.h5 --mix pendulum_v1.1.0.h5 --dynamics-steps 10000
    python benchmarks/estimates.py HalfCheetah-v5 DATA.hdf5

A tenth of the episodes of --mix joins the data. The policies have 2×64 networks. Both estimates use all the
data and their defaults. The dynamics get up to 100,000 updates. The
truth is the mean discounted return of 50 episodes. Results are kept under --out, so the same command resumes.
"""

import argparse
import json
from pathlib import Path

import gymnasium
import numpy as np
import torch
from scipy.stats import spearmanr

import rlx
from rlx.runs.sweep_folder import find_run
from rlx.saved.estimates import evaluate

DISCOUNT, EPISODES, METHODS = 0.99, 50, ("fqe", "mb_ope")
POLICIES = [
    ("bc", 100, {}),
    ("bc", 5000, {}),
    ("bc", 500, {"data.best_episodes": 0.1}),
    ("bc", 5000, {"data.best_episodes": 0.1}),
    ("bc", 5000, {"data.best_episodes": 0.5}),
    ("td3_bc", 5000, {}),
    ("td3_bc", 5000, {"hp.alpha": 25}),
    ("iql", 1000, {}),
    ("iql", 5000, {}),
    ("iql", 5000, {"hp.inverse_temperature": 0.3}),
    ("rebrac", 2000, {}),
    ("awac", 3000, {}),
]


def true_value(run: str, env_id: str) -> float:
    policy, envs = rlx.load_policy(run), gymnasium.make_vec(env_id, EPISODES, vectorization_mode="sync")
    observations, _ = envs.reset(seed=0)
    returns, weights = np.zeros(EPISODES), np.ones(EPISODES)
    while weights.max() > 1e-3:
        observations, rewards, terminated, truncated, _ = envs.step(policy.act(observations))
        returns += weights * rewards
        weights *= DISCOUNT * ~(terminated | truncated)
    return float(returns.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("data")
    parser.add_argument("--mix")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--dynamics-steps", type=int, default=100_000, help="the most updates of the dynamics")
    parser.add_argument("--out", type=Path, default=Path("runs/estimates"))
    arguments = parser.parse_args()
    mixed = {"data.mix": [arguments.mix], "data.mix_shares": [1, 0.1]} if arguments.mix else {}
    _, _, mean, std = rlx.load_dataset(arguments.data, mixed).observation_stats
    # With one scaler for all, one dynamics model judges them all.
    common = {**mixed, "data.observation_mean": mean, "data.observation_std": std, "tracking.enabled": False}
    common |= {"hp.hidden_sizes": [64, 64], "hp.learning_rate": 1e-3, "train.cuda_graphs": torch.cuda.is_available()}
    common |= {"env.external.env_name": arguments.env, "eval.n_eval_episodes": 0}

    rows = []
    for number, (name, steps, own) in enumerate(POLICIES):
        out = arguments.out / arguments.env / str(number)
        run = rlx.train(name, arguments.data, {**common, **own, "train.total_train_steps": steps}, out=out).run_dir
        row = {}
        for key in ("true", *arguments.methods):
            label = f"{key}-{arguments.dynamics_steps}" if key == "mb_ope" else key
            if not (file := out / f"{label}.json").exists():
                settings = {"data.best_episodes": 1, "env.learned.train_steps": arguments.dynamics_steps}
                value = (
                    true_value(run, arguments.env) if key == "true" else evaluate(find_run(run), key, settings)["value"]
                )
                file.write_text(json.dumps(value))
            row[key] = json.loads(file.read_text())
        rows.append(row)
        print(
            f"| `{name}`, {steps:,} updates {own or ''} | {' | '.join(f'{v:,.1f}' for v in row.values())} |", flush=True
        )

    truth = np.array([row["true"] for row in rows])
    for method in arguments.methods:
        found = np.array([row[method] for row in rows])
        lost, error = truth.max() - truth[found.argmax()], np.abs(found - truth).mean()
        print(f"{method}: rank correlation {spearmanr(truth, found).statistic:.2f}, mean error {error:.1f}, ", end="")
        print(f"return lost by its top pick {lost:.1f}, of a range of {np.ptp(truth):.1f}")


if __name__ == "__main__":
    main()
