"""Parity with d3rlpy on HalfCheetah data, and a longer run of IQL against cloning.

    python benchmarks/halfcheetah.py DATA.hdf5 --peer .venv-d3rlpy/bin/python [rlx] [d3rlpy] [long] [penalty]

DATA is in D4RL's layout. For parity both libraries train 2×256 networks for 20,000 updates at batch 256
and 3e-4, with standardised observations, raw rewards, a constant actor rate and no layer norm, over 3
seeds. Both are scored on the same 10 episodes. `penalty` gives ReBRAC its layer norm back, and varies its
actor penalty. Results are kept under --out, so the same command resumes.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ENV, UPDATES, EPISODES = "HalfCheetah-v5", 20_000, 10
PARTS = ("rlx", "d3rlpy", "long", "penalty")
OWN = {
    "td3_bc": {},
    "iql": {"hp.actor_decay_steps": None},
    "rebrac": {"hp.critic_layer_norm": False, "hp.actor_penalty": 0.01, "hp.critic_penalty": 0.01},
}
COMMON = {
    "hp.hidden_sizes": [256, 256],
    "hp.learning_rate": 3e-4,
    "env.external.env_name": ENV,
    "eval.n_eval_episodes": EPISODES,
    "tracking.enabled": False,
}


def train_d3rlpy(path: str, name: str, seed: int, out: str) -> None:
    """Runs in the peer's environment."""
    import d3rlpy
    import h5py
    import numpy as np
    import torch

    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    with h5py.File(path) as file:
        arrays = {key: file[key][:] for key in ("observations", "actions", "rewards", "terminals", "timeouts")}
    kinds = {"td3_bc": d3rlpy.algos.TD3PlusBCConfig, "iql": d3rlpy.algos.IQLConfig, "rebrac": d3rlpy.algos.ReBRACConfig}
    own = {"actor_beta": 0.01, "critic_beta": 0.01} if name == "rebrac" else {}
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    config = kinds[name](
        batch_size=256, actor_learning_rate=3e-4, critic_learning_rate=3e-4, observation_scaler=scaler, **own
    )
    algorithm, quiet = config.create(device="cpu:0"), d3rlpy.logging.NoopAdapterFactory()
    dataset, kind = d3rlpy.dataset.MDPDataset(**arrays), d3rlpy.dataset.TransitionMiniBatch
    # Its own transitions, drawn as uniformly as it draws them, but built once, which is quicker.
    picked = [dataset.transition_picker(*dataset.buffer[row]) for row in range(dataset.transition_count)]
    columns = {key: value for key, value in vars(kind.from_transitions(picked)).items() if key != "transitions"}

    def sample(size: int) -> object:
        rows = np.random.randint(len(picked), size=size)
        return kind(**{key: column[rows] for key, column in columns.items()}, transitions=[])

    dataset.sample_transition_batch = sample
    algorithm.fit(dataset, UPDATES, UPDATES, logger_adapter=quiet, show_progress=False)
    save_actor(algorithm, arrays["observations"][:100], out)


def save_actor(algorithm: Any, probe: Any, out: str) -> None:
    """The actor of a d3rlpy algorithm as plain arrays, with its actions at the `probe` observations."""
    import numpy as np
    import torch

    scaler = algorithm.observation_scaler
    layers = [module for module in algorithm.impl.policy.modules() if isinstance(module, torch.nn.Linear)]
    weights = {
        f"{kind}{i}": getattr(layer, kind).detach().numpy()
        for i, layer in enumerate(layers)
        for kind in ("weight", "bias")
    }
    np.savez(
        out, mean=scaler.mean, std=scaler.std + scaler.eps, probe=probe, actions=algorithm.predict(probe), **weights
    )


def score_d3rlpy(file: Path) -> float:
    """The peer's environment has no MuJoCo of this version, so its actor is rolled out here."""
    import gymnasium
    import numpy as np

    from rlx.core.streams import stream

    saved = dict(np.load(file))

    def act(observation: np.ndarray) -> np.ndarray:
        hidden = (observation - saved["mean"].ravel()) / saved["std"].ravel()
        for layer in (0, 1):
            hidden = np.maximum(hidden @ saved[f"weight{layer}"].T + saved[f"bias{layer}"], 0)
        return np.tanh(hidden @ saved["weight2"].T + saved["bias2"])

    np.testing.assert_allclose(act(saved["probe"]), saved["actions"], atol=1e-4)
    env, total = gymnasium.make(ENV), 0.0
    for seed in stream(0, "evaluation").integers(2**31, size=EPISODES).tolist():
        observation, truncated = env.reset(seed=seed)[0], False
        while not truncated:
            observation, reward, _, truncated, _ = env.step(act(observation))
            total += reward
    return total / EPISODES


def row(library: str, name: str, scores: list[float]) -> None:
    listed = ", ".join(f"{score:,.0f}" for score in scores)
    print(
        f"| {library} | `{name}` | {statistics.fmean(scores):,.0f} ± {statistics.stdev(scores):,.0f} | {listed} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--peer", help="the Python of an environment that has d3rlpy")
    parser.add_argument("--algorithms", nargs="+", choices=["bc", *OWN], default=["bc", *OWN])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/halfcheetah"))
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}, and not {', '.join(unknown)}")
    arguments.out.mkdir(parents=True, exist_ok=True)

    import torch

    import rlx
    from rlx.runs.curves import named_curves
    from rlx.runs.sweep_folder import find_run

    def chosen(part: str, names: Iterable[str]) -> list[str]:
        return [name for name in names if part in arguments.parts and name in arguments.algorithms]

    seeds = arguments.seeds
    common = {**COMMON, "train.cuda_graphs": torch.cuda.is_available()}
    parity = {**common, "train.seeds": seeds, "train.total_train_steps": UPDATES, "data.reward_scaling": "none"}
    for name in chosen("rlx", OWN):
        run = rlx.train(name, arguments.data, {**parity, **OWN[name]}, out=arguments.out / name)
        row("rlx", name, [member.return_mean for member in run.members])
    for name in chosen("d3rlpy", OWN):
        files = [arguments.out / f"d3rlpy-{name}-{seed}.npz" for seed in seeds]
        for seed, file in zip(seeds, files, strict=True):
            if not file.exists():
                job = json.dumps([arguments.data, name, seed, str(file)])
                subprocess.run([arguments.peer, __file__, "--child", job], check=True, stdout=subprocess.DEVNULL)
        row("d3rlpy", name, [score_d3rlpy(file) for file in files])
    for name in chosen("long", ("bc", "iql")):
        budget = {"train.seeds": seeds[:2], "train.total_train_steps": 200_000, "train.eval_freq": 20_000}
        run = rlx.train(name, arguments.data, {**common, **budget}, out=arguments.out / f"long-{name}")
        row("rlx, 200,000 updates", name, [member.return_mean for member in run.members])
        print([(point.step, round(point.value)) for point in named_curves(find_run(run.run_dir))["eval/return_mean"]])
    for name in chosen("penalty", ("rebrac",)):
        for penalty in (0.01, 0.1, 1):
            out = arguments.out / f"{name}-{penalty}"
            run = rlx.train(name, arguments.data, {**parity, "hp.actor_penalty": penalty}, out=out)
            row(f"rlx, actor penalty {penalty}", name, [member.return_mean for member in run.members])


if __name__ == "__main__":
    train_d3rlpy(*json.loads(sys.argv[2])) if sys.argv[1:2] == ["--child"] else main()
