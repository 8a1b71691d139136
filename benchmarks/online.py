"""Online learning over 3 seeds. The settings were fixed beforehand, but for dqn's, which were tuned on other seeds.

    python benchmarks/online.py FOLDER [solve] [continual] [goals] [tuning] [h2o]

FOLDER holds d3rlpy's pendulum_random_v1.1.0.h5 and pendulum_v1.1.0.h5. Each score is the mean return of 50 episodes
after the last step. Results are kept under --out, so the same command resumes.
"""

import argparse
import statistics
from pathlib import Path

import rlx
import rlx.online

COMMON = {"train.seeds": [0, 1, 2], "eval.n_eval_episodes": 50, "tracking.enabled": False}
ONLINE = {**COMMON, "online.record": False, "online.epoch": 1_000_000}
SMALL = {"hp.hidden_sizes": [64, 64], "hp.learning_rate": 1e-3}
SOLVE = [
    ("sac", "Pendulum-v1", {**SMALL, "online.budget": 20_000}),
    ("ppo", "CartPole-v1", {"online.budget": 100_000, "online.num_envs": 8, "hp.rollout_length": 256,
                            "train.batch_size": 64}),
    ("dqn", "CartPole-v1", {"online.budget": 45_000, "online.num_envs": 4, "online.updates_per_step": 0.5,
                            "train.batch_size": 64, "hp.learning_rate": 2e-3, "hp.anneal": True,
                            "hp.target_update_interval": 64}),
]  # fmt: skip
REVERSED = [{"task": {"action_scale": 1}}, {"task": {"action_scale": -1}}]
"""The second experience's motor is wired the wrong way round."""


def row(name: str, *columns: list[float]) -> None:
    cells = (
        f"{statistics.fmean(own):,.0f} ± {statistics.stdev(own) / len(own) ** 0.5:,.0f} "
        f"({', '.join(f'{value:,.0f}' for value in own)})"
        for own in columns
    )
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def metric(run, name: str = "eval/return_mean") -> list[float]:
    return [member.metrics[name] for member in run.members]


def solve(_: Path, out: Path) -> None:
    for name, env, own in SOLVE:
        row(f"`{name}`, {env}", metric(rlx.train_online(name, env, {**ONLINE, **own}, out=out / name)))


def continual(_: Path, out: Path) -> None:
    scenario = {"online.experiences": REVERSED, "online.observe_task": True, "online.budget": 15_000}
    for plugins in ([], ["ewc"], ["replay"]):
        settings, name = {**ONLINE, **SMALL, **scenario, "online.plugins": plugins}, "".join(plugins) or "plain"
        run = rlx.train_online("sac", "Pendulum-v1", settings, out=out / name)
        row(name, *(metric(run, key) for key in ("continual/forgetting", "eval/experience_0", "eval/experience_1")))


def goals(_: Path, out: Path) -> None:
    """The target velocity changes each episode, and is scored at three that training never had."""
    online = {"tasks": [{"velocity": v} for v in (0.0, 0.5, 1.0, 1.5, 2.0)], "task_per": "episode", "num_envs": 4}
    online |= {"eval_tasks": [{"velocity": v} for v in (0.25, 0.75, 1.75)], "budget": 80_000, "eval_every": 10_000}
    settings = {**ONLINE, **SMALL, "online": online, "eval": {"n_eval_episodes": 5, "max_episode_steps": 200}}
    for name, observed in (("observed", True), ("hidden", False)):
        keys = {**settings, "online.observe_task": observed, "train.batch_size": 128}
        run = rlx.train_online("sac", "rlx/HalfCheetahVel-v0", keys, out=out / name)
        curves = rlx.load_curves(run.run_dir)
        row(f"{name}, by step", *curves[curves.metric == "eval/return_mean"].groupby("step").value.agg(list))
        print(f"{name}, the velocities reached:", [velocity(run, task) for task in online["eval_tasks"]], flush=True)


def velocity(run, task: dict) -> list[float]:
    """Each seed's mean velocity over the second half of an episode."""
    means = []
    for member in run.members:
        policy = rlx.load_policy(run.run_dir, member.seed)
        env = rlx.online.make_env("rlx/HalfCheetahVel-v0", task, observe_task=policy.spaces.observation_size > 17)
        observation, seen = env.reset(seed=0)[0], []
        for _ in range(200):
            observation, *_, info = env.step(policy.act(observation))
            seen.append(info["x_velocity"])
        means.append(round(statistics.fmean(seen[100:]), 2))
    return means


def tuning(folder: Path, out: Path) -> None:
    """The offline start has only 5,000 random steps to learn from."""
    offline = {**COMMON, **SMALL, "env.external.env_name": "Pendulum-v1", "train.total_train_steps": 3000}
    for name in ("iql", "awac", "cal_ql"):
        own = {"data.random_share": 0.05, **({"hp.action_samples": 3} if name == "cal_ql" else {})}
        start = rlx.train(name, folder / "pendulum_random_v1.1.0.h5", {**offline, **own}, out=out / f"{name}-start")
        online = {**ONLINE, "train.start_from": start.run_dir, "online.budget": 15_000}
        row(f"`{name}`", metric(start), metric(rlx.train_online(None, None, online, out=out / name)))


def h2o(folder: Path, out: Path) -> None:
    """The simulator has twice the true gravity. The logs are those of benchmarks/learning.py."""
    wrong = {**ONLINE, **SMALL, "online.budget": 20_000, "online.simulator": {"gravity": 20}}
    logs = {"data.path": folder / "pendulum_random_v1.1.0.h5", "data.mix": [folder / "pendulum_v1.1.0.h5"]}
    for name, own in (("sac", {}), ("h2o", {**logs, "data.mix_shares": [1, 0.1]})):
        row(f"`{name}`", metric(rlx.train_online(name, "Pendulum-v1", {**wrong, **own}, out=out / name)))


def main() -> None:
    parts = {part.__name__: part for part in (solve, continual, goals, tuning, h2o)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--out", type=Path, default=Path("runs/online"))
    arguments = parser.parse_intermixed_args()
    for name in arguments.parts:
        parts[name](arguments.folder, arguments.out / name)


if __name__ == "__main__":
    main()
