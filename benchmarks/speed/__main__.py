"""Time rlx and its peers in turn, and write the table in docs/performance.md.

    make benchmark
    python -m benchmarks.speed --peer .venv-d3rlpy/bin/python [updates] [sweep] [scaling] [gpu]

Measurements are kept under --out, so the parts can be run one at a time. The machine must be quiet.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks.harness import ROOT
from benchmarks.harness.samples import write_hdf5, write_sweep
from benchmarks.speed import table
from benchmarks.speed.common import arrays
from benchmarks.speed.processes import BEST, once, process
from benchmarks.speed.table import ROWS, SIZES, SWEEP_STEPS
from rlx.core.cpu import one_dnn_is_exact
from rlx.nets.precision import has_bfloat16

ALPHAS, SEEDS = (1.0, 2.0, 2.5, 4.0), (0, 1, 2, 3)


def updates(peer: str, _: Path) -> Iterator[dict]:
    """A shared machine's speed drifts within a minute, so each peer is timed between two timings of rlx."""
    with (
        process(sys.executable, "speed.own") as own,
        process(peer, "speed.d3rlpy_peer") as d3rlpy,
        process(peer, "speed.jax_peer") as jax,
        process(sys.executable, "speed.rllib_peer") as rllib,
    ):

        def beside(peer: str, name: str, width: int, precision: str) -> tuple[float, float]:
            ours = ("updates", name, width, SIZES[width], precision)
            before = own(*ours)
            if peer == "d3rlpy":
                theirs = max(d3rlpy("updates", name, width, lent) for lent in {False, one_dnn_is_exact()})
            elif peer == "JAX":
                theirs = max(jax("updates", name, width, members) for members in (1, SIZES[width]))
            elif peer == "RLlib's IQL":
                theirs = rllib("updates", width)
            else:
                theirs = own("product_rate") / own("arithmetic", name, width)
            return (before + own(*ours)) / 2, theirs

        rows = [row for row in ROWS if row.precision == "float32" or has_bfloat16(torch.device("cpu"))]
        for row in {row.peer: row for row in rows}.values():  # until all have started, their imports share the core
            beside(*row)
        while True:
            yield {"products": own("product_rate"), "rows": [(row, beside(*row)) for row in rows]}


def sweep(peer: str, scratch: Path) -> Iterator[dict]:
    """Seconds from start to exit. rlx's include starting Ray, converting the data, checkpoints and MLflow."""
    config = {"model.model_name": "td3_bc", "data.path": str(write_hdf5(scratch / "data.hdf5", **arrays()))}
    config |= {"hp.hidden_sizes": [64, 64], "train.seeds": list(SEEDS), "train.total_train_steps": SWEEP_STEPS}
    config |= {"train.batch_size": 256, "tracking.enabled": True, "train.device": "cpu"}
    options = {"space": {"hp.alpha": {"grid": list(ALPHAS)}}, "metric": "train/critic_loss", "members_per_trial": 8}
    file, started = write_sweep(scratch / "sweep.yaml", config, **options), time.perf_counter()
    command = [sys.executable, "-m", "rlx", "sweep", file, "--out", scratch / "sweep"]
    subprocess.run(command, cwd=ROOT, env=os.environ | BEST, check=True, stdout=subprocess.DEVNULL)
    between = time.perf_counter()
    with ThreadPoolExecutor() as pool:  # each of two processes has eight like runs to make, and makes the first
        calls = [("sweep_run", alpha, 0, SWEEP_STEPS) for alpha in ALPHAS[::2]]
        one_run = max(pool.map(lambda call: once(peer, "speed.d3rlpy_peer", *call, pinned=False), calls))
    yield {"rlx": between - started, "d3rlpy": time.perf_counter() - between + 7 * one_run}


def scaling(_: str, scratch: Path) -> Iterator[dict]:
    """The data is converted beforehand."""
    small, large = (str(write_hdf5(scratch / f"{rows}.hdf5", **arrays(rows))) for rows in (200_000, 2_000_000))
    for path in (small, large):
        once(sys.executable, "speed.own", "scaling", path, 1)
    cases = {"base": (small, 500), "updates": (small, 5000), "data": (large, 500)}
    while True:
        yield {name: once(sys.executable, "speed.own", "scaling", *case) for name, case in cases.items()}


def gpu(*_: object) -> Iterator[dict]:
    with process(sys.executable, "speed.own", pinned=False) as own:
        while True:
            rates = {members: own("gpu_updates", "td3_bc", 256, members) for members in (16, 64, 128, 256)}
            yield {"name": torch.cuda.get_device_name(), "rates": rates}


def main() -> None:
    parts = {part.__name__: (part, rounds) for part, rounds in ((updates, 7), (sweep, 1), (scaling, 3), (gpu, 3))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[: 3 + torch.cuda.is_available()])
    parser.add_argument("--peer", help="the Python of an environment that has d3rlpy, JAX and Optax")
    parser.add_argument("--rounds", type=int, help="of every part but the sweep, which is timed once")
    parser.add_argument("--out", type=Path, default=ROOT / "runs/speed")
    arguments = parser.parse_intermixed_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    peer = arguments.peer and str(Path(arguments.peer).absolute())
    for name in arguments.parts:
        (measure, rounds), found = parts[name], []
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["RLX_CACHE"] = scratch
            for timing in itertools.islice(measure(peer, Path(scratch)), arguments.rounds or rounds):
                found.append(timing)
                (arguments.out / f"{name}.json").write_text(json.dumps(found))
    print(table.write({file.stem: json.loads(file.read_text()) for file in arguments.out.glob("*.json")}))


if __name__ == "__main__":
    main()
