"""A sweep of 1,000 short runs: what its dry run costs, and the driver's memory as it goes.

python -m benchmarks.large_sweep
"""

import argparse
import contextlib
import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness.commands import shell, spawn
from benchmarks.harness.isolation import isolate
from benchmarks.harness.samples import pendulum_arrays, write_hdf5, write_sweep

CONFIG = {"model.model_name": "td3_bc", "data.path": "data.hdf5", "train.total_train_steps": 10}


def dry_run_seconds(file: str) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    assert shell("sweep", file, "--dry-run").status == 0
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def watch(file: str, runs: int) -> None:
    """Print the driver's own memory as each tenth of the runs has been saved."""
    driver, began = spawn("sweep", file, "--out=out", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), time.time()
    mark = runs // 10
    while driver.poll() is None:
        if (done := len(list(Path("out").glob("runs/*/seed-*/step-*")))) >= mark:
            megabytes = psutil.Process(driver.pid).memory_full_info().uss / 1e6
            print(json.dumps({"runs": done, "MB": round(megabytes), "seconds": round(time.time() - began)}), flush=True)
            mark += runs // 10
        time.sleep(1)
    print(json.dumps({"status": driver.returncode, "seconds": round(time.time() - began)}))


def main() -> None:
    isolate()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--dry", action="store_true", help="only the dry run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_hdf5("data.hdf5", **pendulum_arrays(10))
        space = {"hp.alpha": {"uniform": [1, 4]}, "hp.learning_rate": {"loguniform": [1e-4, 1e-2]}}
        file = write_sweep("s.yaml", CONFIG, space=space, samples=arguments.runs, metric="train/critic_loss")
        print(json.dumps({"dry run, CPU-seconds": round(dry_run_seconds(file), 1)}), flush=True)
        if not arguments.dry:
            watch(file, arguments.runs)


if __name__ == "__main__":
    main()
