"""`dt` beside d3rlpy's, on the mixed Pendulum log of `learning.py`.

    python -m benchmarks.dt FOLDER --peer PYTHON

Both have the same rows, transformer size, batch, rate, warm-up, clipping, updates, seeds, target return and start
states, and no dropout. d3rlpy's rewards are scaled by 0.001, as in the paper. Each has its own encoding of time.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import rlx
from benchmarks.learning import COMMON, SMALL_DT, data
from rlx.core.streams import stream

ENV = "Pendulum-v1"


def peer_returns(python: str, keys: dict) -> list[float]:
    log = rlx.load_dataset(keys["data.path"], {key: value for key, value in keys.items() if key != "data.path"})
    ends = np.zeros((2, len(log)))  # terminals, and time-outs
    ends[1, log.episode_starts[1:] - 1] = 1
    settings = {
        "steps": COMMON["train.total_train_steps"],
        "learning_rate": COMMON["hp.learning_rate"],
        "batch_size": 64,
        "width": SMALL_DT["hp.hidden_sizes"][-1],
        "layers": SMALL_DT["hp.blocks"],
        "context": SMALL_DT["hp.context"],
        "target": float(log.episode_returns.max()),
    }
    starts = stream(0, "evaluation").integers(2**31, size=COMMON["eval.n_eval_episodes"])
    with tempfile.TemporaryDirectory() as scratch:
        arrays = {name: getattr(log, name) for name in ("observations", "actions", "rewards")}
        np.savez(job := Path(scratch, "job.npz"), **arrays, ends=ends, starts=starts, settings=json.dumps(settings))
        command = [python, Path(__file__).with_name("dt_peer.py").absolute(), job]
        with ThreadPoolExecutor() as pool:
            printed = pool.map(lambda seed: subprocess.check_output([*command, str(seed)]), COMMON["train.seeds"])
            return [float(each.splitlines()[-1]) for each in printed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", required=True, help="a Python that has d3rlpy")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    arguments = parser.parse_args()
    keys = data(arguments.folder, ENV)
    found = {"d3rlpy": peer_returns(arguments.peer, keys)}
    settings = {**COMMON, **keys, "env.external.env_name": ENV, **SMALL_DT}
    run = rlx.train("dt", overrides=settings, out=arguments.out / "float32" / "dt")
    found["rlx"] = [member.return_mean for member in run.members]
    for name, returns in found.items():
        error, seeds = np.std(returns, ddof=1) / np.sqrt(len(returns)), ", ".join(f"{each:,.0f}" for each in returns)
        print(f"| {name} | {np.mean(returns):,.0f} ± {error:,.0f} | {seeds} |")


if __name__ == "__main__":
    main()
