"""d3rlpy's TD3+BC on HalfCheetah, given rlx's starting weights, batches and noise, so that seeds pair up.

    python benchmarks/halfcheetah_paired.py DATA.hdf5 --peer .venv-d3rlpy/bin/python

The settings are those of `halfcheetah.py`, and DATA needs `next_observations`. It prints both scores for
each seed, and the mean distance between the two policies' actions. With `--updates 64` that distance shows
whether the runs are paired; over many more, rounding alone may send them apart.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch
from halfcheetah import COMMON, UPDATES, row, save_actor, score_d3rlpy

BATCH = 256


def train_d3rlpy(path: str, draws: str, out: str) -> None:
    """Runs in the peer's environment."""
    from unittest import mock

    import d3rlpy
    from parity_peer import parameters

    torch.set_num_threads(1)
    given = torch.load(draws, weights_only=True)
    with h5py.File(path) as file:
        data = {key: file[key][:].astype(np.float32) for key in file}
    scaler = d3rlpy.preprocessing.StandardObservationScaler(data["observations"].mean(0), data["observations"].std(0))
    algorithm = d3rlpy.algos.TD3PlusBCConfig(batch_size=BATCH, observation_scaler=scaler).create(device="cpu:0")
    algorithm.create_impl(data["observations"].shape[1:], data["actions"].shape[1])
    modules = algorithm.impl.modules
    for name, networks in (("actor", [modules.policy]), ("actor", [modules.targ_policy]),
                           ("critics", modules.q_funcs), ("critics", modules.targ_q_funcs)):  # fmt: skip
        for weights, network in zip(given[name].reshape(len(networks), -1), networks, strict=True):
            torch.nn.utils.vector_to_parameters(weights.clone(), parameters(network))

    algorithm.set_grad_step(1)  # rlx's actor steps in the second update of each two, and d3rlpy's in the first
    for rows, noise in zip(given["rows"].numpy(), given["noise"], strict=True):
        batch = d3rlpy.dataset.TransitionMiniBatch(
            **{key: data[key][rows] for key in ("observations", "actions", "next_observations")},
            **{key: data[key][rows, None] for key in ("rewards", "terminals")},
            next_actions=data["actions"][rows],  # TD3+BC does not read them
            intervals=np.ones((BATCH, 1), np.float32),
            transitions=[],
        )
        with mock.patch.object(torch, "randn", lambda *_, noise=noise, **__: noise.T):
            algorithm.update(batch)
    save_actor(algorithm, data["observations"][:100], out)


def rlx_draws(path: str, seed: int, updates: int) -> dict[str, torch.Tensor]:
    from rlx.algorithms.base import Setup
    from rlx.algorithms.td3_bc import TD3BC
    from rlx.core.members import Members
    from rlx.core.streams import BLOCK, stream

    with h5py.File(path) as file:
        (count, observation), action = file["observations"].shape, file["actions"].shape[1]
    members = Members((seed,), torch.device("cpu"))
    rates = {"target_rate": members.values(0.005), "weight_decay": members.values(0), "discount": members.values(0.99)}
    setup = Setup(members=members, observation_size=observation, action_size=action, total_steps=updates, **rates)
    learner, blocks = TD3BC(TD3BC.Params(), setup).learner, range(-(-updates // BLOCK))
    rows = [stream(seed, "batch", block).integers(count, size=(BLOCK, BATCH)) for block in blocks]
    noise = [learner.noise["target"].draw(stream(seed, "noise/target", block), BATCH) for block in blocks]
    return {
        "actor": learner.actor.flat.detach(),
        "critics": learner.critics.flat.detach(),
        "rows": torch.from_numpy(np.concatenate(rows)[:updates]),
        "noise": torch.from_numpy(np.concatenate(noise)[:updates]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--peer", required=True, help="the Python of an environment that has d3rlpy")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(6)))
    parser.add_argument("--updates", type=int, default=UPDATES)
    parser.add_argument("--out", type=Path, default=Path("runs/halfcheetah"))
    arguments = parser.parse_args()
    folder = arguments.out / f"paired-{arguments.updates}"
    folder.mkdir(parents=True, exist_ok=True)

    import rlx

    settings = {**COMMON, "train.total_train_steps": arguments.updates, "data.reward_scaling": "none"}
    ours, theirs, distances = [], [], []
    for seed in arguments.seeds:
        file = folder / f"d3rlpy-{seed}.npz"
        if not file.exists():
            with tempfile.NamedTemporaryFile() as draws:
                torch.save(rlx_draws(arguments.data, seed, arguments.updates), draws.name)
                child = [arguments.peer, __file__, "--child", arguments.data, draws.name, str(file)]
                subprocess.run(child, check=True, stdout=subprocess.DEVNULL)
        run = rlx.train("td3_bc", arguments.data, {**settings, "train.seeds": [seed]}, out=folder / f"rlx-{seed}")
        saved = np.load(file)
        distances.append(np.abs(rlx.load_policy(run.run_dir).act(saved["probe"]) - saved["actions"]).mean())
        ours.append(run.members[0].return_mean)
        theirs.append(score_d3rlpy(file))
    row("rlx", "td3_bc", ours)
    row("d3rlpy, paired", "td3_bc", theirs)
    print("Distance between actions:", ", ".join(f"{distance:.2g}" for distance in distances))


if __name__ == "__main__":
    train_d3rlpy(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
