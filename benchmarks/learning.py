"""Each algorithm learning, over 3 seeds, with the same settings for all.

    python benchmarks/learning.py FOLDER [NAME ...]

FOLDER holds d3rlpy's Pendulum and CartPole files. The continuous data is all of the random Pendulum
data, and a tenth of the episodes of the replay data. Whatever is not set below is the algorithm's default.
Runs are kept under --out, so the same command resumes.
"""

import argparse
from pathlib import Path

import rlx

COMMON = {
    "hp.hidden_sizes": [64, 64],
    "hp.learning_rate": 1e-3,
    "train.seeds": [0, 1, 2],
    "train.total_train_steps": 10_000,
    "train.eval_freq": 10_000,
    "eval.n_eval_episodes": 50,
    "tracking.enabled": False,
}
CONTINUOUS = ("bc", "td3_bc", "iql", "sql", "eql", "por", "awac", "rebrac", "doge", "edac", "cql", "cal_ql")
SMALL_DT = {"hp.hidden_sizes": [32], "hp.blocks": 2, "hp.context": 5}
SMALL_COMBO = {"hp.action_samples": 2, "hp.rollout_size": 10_000, "env.learned.train_steps": 5000}
SMALL_COMBO |= {"env.learned.prob": {"hidden_sizes": [64, 64, 64], "models": 5}, "env.learned.elites": 3}
CASES = {
    **{name: (name, "Pendulum-v1", {}) for name in (*CONTINUOUS, "td3_awr", "flow_bc", "fql")},
    "flow_bc-candidates": ("flow_bc", "Pendulum-v1", {"hp.candidates": 32}),
    "combo": ("combo", "Pendulum-v1", SMALL_COMBO),
    "dt": ("dt", "Pendulum-v1", SMALL_DT),
    "bc-likelihood": ("bc", "Pendulum-v1", {"hp.loss": "likelihood"}),
    **{f"{name}-discrete": (name, "CartPole-v1", {}) for name in ("bc", "cql", "bcq")},
}


def data(folder: Path, env: str) -> dict:
    if env == "CartPole-v1":  # the data was logged with a limit of 200 steps
        return {"data.path": folder / "cartpole_v1.1.0.h5", "eval.max_episode_steps": 200}
    mixed = {"data.mix": [folder / "pendulum_v1.1.0.h5"], "data.mix_shares": [1, 0.1]}
    return {"data.path": folder / "pendulum_random_v1.1.0.h5", **mixed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    parser.add_argument("--precision", default="float32")
    arguments = parser.parse_args()
    for label in arguments.names:
        name, env, own = CASES[label]
        settings = {**COMMON, **data(arguments.folder, env), "env.external.env_name": env, **own}
        settings["train.precision"] = arguments.precision
        run = rlx.train(name, overrides=settings, out=arguments.out / arguments.precision / label)
        seeds = ", ".join("diverged" if m.return_mean is None else f"{m.return_mean:,.0f}" for m in run.members)
        print(
            f"| `{label}` | {run.score_text} | {seeds} | {run.data_return_mean:,.1f} | {run.updates_per_second:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
