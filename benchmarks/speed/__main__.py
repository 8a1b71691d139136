"""Time rlx and its peers in turn, and write the table in docs/performance.md.

    make benchmark
    python -m benchmarks.speed --peer .venv-d3rlpy/bin/python [updates] [sweep] [scaling] [gpu]

Measurements are kept under --out, so the parts can be run one at a time. The machine must be quiet.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks.harness import ROOT
from benchmarks.harness.samples import write_hdf5, write_sweep
from benchmarks.speed import table
from benchmarks.speed.common import arrays
from benchmarks.speed.table import CASES, SIZES, SWEEP_STEPS
from rlx.core.cpu import one_dnn_is_exact
from rlx.nets.precision import has_bfloat16

ALPHAS, SEEDS = (1.0, 2.0, 2.5, 4.0), (0, 1, 2, 3)
_BEST = {"OMP_NUM_THREADS": "1", "MALLOC_TRIM_THRESHOLD_": str(2**29), "MALLOC_MMAP_THRESHOLD_": str(2**29)}
"""Every library gets the allocator's settings that rlx makes for itself."""


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), cwd=ROOT, env=os.environ | _BEST, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def ask(python: str, module: str, calls: dict[str, list], *, pinned: bool = True) -> dict:
    """Each call's result, from a new process, on one core."""
    pin = ("taskset", "-c", min(os.sched_getaffinity(0))) if pinned else ()
    printed = run(*pin, python, "-m", f"benchmarks.speed.{module}", json.dumps(list(calls.values())))
    return dict(zip(calls, json.loads(printed.splitlines()[-1]), strict=True))


def updates(peer: str, _: Path) -> dict:
    own = {f"rlx {name} {width}": ["updates", name, width, SIZES[width]] for name, width in CASES}
    own |= {f"arithmetic {name}": ["arithmetic", name, 256] for name in ("td3_bc", "iql")}
    theirs = {f"d3rlpy {name} {width}": ["updates", name, width, False] for name, width in CASES}
    if one_dnn_is_exact():
        theirs |= {f"lent {name} {width}": ["updates", name, width, True] for name, width in CASES}
    jax = {
        f"jax {name} {width} {k}": ["updates", name, width, k] for name, width in CASES[:4] for k in (1, SIZES[width])
    }
    if has_bfloat16(torch.device("cpu")):
        halved = {"train.precision": "bfloat16"}
        own |= {f"bfloat16 {name}": ["updates", name, 256, SIZES[256], halved] for name in ("td3_bc", "iql")}
    return {
        **ask(sys.executable, "own", {**own, "products": ["product_rate"]}),
        **ask(peer, "d3rlpy_peer", theirs),
        **ask(peer, "jax_peer", jax),
        **ask(sys.executable, "rllib_peer", {"rllib": ["updates", 256]}),
    }


def sweep(peer: str, scratch: Path) -> dict:
    """Seconds from start to exit. rlx's include starting Ray, converting the data, checkpoints and MLflow."""
    config = {"model.model_name": "td3_bc", "data.path": str(write_hdf5(scratch / "data.hdf5", **arrays()))}
    config |= {"hp.hidden_sizes": [64, 64], "train.seeds": list(SEEDS), "train.total_train_steps": SWEEP_STEPS}
    config |= {"train.batch_size": 256, "tracking.enabled": True, "train.device": "cpu"}
    options = {"space": {"hp.alpha": {"grid": list(ALPHAS)}}, "metric": "train/critic_loss", "members_per_trial": 8}
    file, started = write_sweep(scratch / "sweep.yaml", config, **options), time.perf_counter()
    run(sys.executable, "-m", "rlx", "sweep", file, "--out", scratch / "sweep")
    between = time.perf_counter()
    with ThreadPoolExecutor() as pool:  # each of two processes has eight like runs to make, and makes the first
        calls = [{"run": ["sweep_run", alpha, 0, SWEEP_STEPS]} for alpha in ALPHAS[::2]]
        one_run = max(
            found["run"] for found in pool.map(lambda call: ask(peer, "d3rlpy_peer", call, pinned=False), calls)
        )
    return {"rlx": between - started, "d3rlpy": time.perf_counter() - between + 7 * one_run}


def scaling(_: str, scratch: Path) -> dict:
    """The data is converted beforehand."""
    small, large = (str(write_hdf5(scratch / f"{rows}.hdf5", **arrays(rows))) for rows in (200_000, 2_000_000))
    ask(sys.executable, "own", {path: ["scaling", path, 1] for path in (small, large)})
    cases = {"base": (small, 500), "updates": (small, 5000), "data": (large, 500)}
    return {name: ask(sys.executable, "own", {name: ["scaling", *case]})[name] for name, case in cases.items()}


def gpu(*_: object) -> dict:
    calls = {str(members): ["gpu_updates", "td3_bc", 256, members] for members in (16, 64, 128, 256)}
    return {"name": torch.cuda.get_device_name(), "rates": ask(sys.executable, "own", calls, pinned=False)}


def main() -> None:
    parts = {part.__name__: (part, rounds) for part, rounds in ((updates, 3), (sweep, 1), (scaling, 3), (gpu, 3))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[: 3 + torch.cuda.is_available()])
    parser.add_argument("--peer", help="the Python of an environment that has d3rlpy, JAX and Optax")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--out", type=Path, default=ROOT / "runs/speed")
    arguments = parser.parse_intermixed_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts:
        (measure, rounds), found = parts[name], []
        for _ in range(arguments.rounds or rounds):
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["RLX_CACHE"] = scratch
                found.append(measure(arguments.peer and str(Path(arguments.peer).absolute()), Path(scratch)))
            (arguments.out / f"{name}.json").write_text(json.dumps(found))
    print(table.write({file.stem: json.loads(file.read_text()) for file in arguments.out.glob("*.json")}))


if __name__ == "__main__":
    main()
