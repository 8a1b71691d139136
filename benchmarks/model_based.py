"""The model-based algorithms against cloning, over 3 seeds, with settings fixed beforehand.

    python benchmarks/model_based.py FOLDER [NAME ...]

FOLDER holds `d3rlpy/pendulum_random_v1.1.0.h5`, and `npz/hopper-v4-expert.npz`, of whose 2,000 steps
DMIL and its baseline get a random quarter. Runs are kept under --out, so the same command resumes.
"""

import argparse
from pathlib import Path

import rlx

COMMON = {
    "train.seeds": [0, 1, 2],
    "train.total_train_steps": 10_000,
    "train.eval_freq": 10_000,
    "eval.n_eval_episodes": 20,
    "tracking.enabled": False,
}
AGENT = {"hp.hidden_sizes": [64, 64], "hp.learning_rate": 1e-3}
MODELS = {
    "env.learned": {"elites": 3, "train_steps": 10_000, "prob": {"hidden_sizes": [64, 64, 64], "models": 5}},
    "train.phases": {"b.hidden_sizes": [64, 64], "q.hidden_sizes": [64, 64]},
}
ROLLOUTS = {**AGENT, **MODELS, "hp.rollout_size": 5000}
PENDULUM = ("d3rlpy/pendulum_random_v1.1.0.h5", {"env.external.env_name": "Pendulum-v1"})
EXPERT = (
    "npz/hopper-v4-expert.npz",
    {"env.external.env_name": "Hopper-v4", "data.random_share": 0.25},
)
CASES = {
    "bc": ("bc", PENDULUM, AGENT),
    "mopo": ("mopo", PENDULUM, ROLLOUTS),
    "mobile": ("mobile", PENDULUM, {**ROLLOUTS, "hp.penalty_samples": 4}),
    "mopp": ("mopp", PENDULUM, MODELS),
    "expert-bc": ("bc", EXPERT, AGENT),
    "expert-bc-likelihood": ("bc", EXPERT, {**AGENT, "hp.loss": "likelihood"}),
    "expert-dmil": ("dmil", EXPERT, AGENT),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/model-based"))
    arguments = parser.parse_args()
    for label in arguments.names:
        name, (file, task), own = CASES[label]
        run = rlx.train(name, arguments.folder / file, {**COMMON, **task, **own}, out=arguments.out / label)
        seeds = ", ".join("diverged" if m.return_mean is None else f"{m.return_mean:,.0f}" for m in run.members)
        print(f"| `{label}` | {run.score_text} | {seeds} | {run.data_return_mean:,.1f} |", flush=True)


if __name__ == "__main__":
    main()
