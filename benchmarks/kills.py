"""SIGKILL at random moments of a sweep on two nodes, and a count of what was lost or changed.

    python -m benchmarks.kills

Each kill takes an actor, the worker node or the driver. Half of the actors' and nodes' kills wait until
a checkpoint's file is being written. Afterwards the weights and curves are compared with those of runs
that nothing disturbed, and MLflow with the run folders.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import rlx
from benchmarks.harness.commands import finish, spawn
from benchmarks.harness.isolation import isolate
from benchmarks.harness.processes import end_group, wait_for
from benchmarks.harness.runs import saved_steps, weights
from benchmarks.harness.samples import pendulum_arrays, write_hdf5, write_sweep
from benchmarks.harness.tracked import mlflow_faults
from benchmarks.harness.two_nodes import Nodes
from rlx.runs.sweep_folder import find_run

BATCH = 50
"""The most kills in one sweep. Each batch prints its result as it ends."""
CONFIG = {
    "model.model_name": "td3_bc",
    "data.path": "data.hdf5",
    "train.seeds": [0, 1],
    "hp.hidden_sizes": [128, 128],
    "train.batch_size": 16,
    "train.total_train_steps": 8000,
    "train.save_freq": 20,
    "train.summary_freq": 100,
}


def writing(process) -> bool:
    """Whether the process has a checkpoint's file open."""
    with contextlib.suppress(OSError):
        return any(".safetensors." in os.readlink(fd) for fd in Path(f"/proc/{process.pid}/fd").iterdir())  # noqa: PTH115
    return False


def caught_writing(process) -> bool:
    """Freeze the process in the middle of a write, if one comes within a few seconds."""
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        if writing(process):
            process.suspend()
            if writing(process):
                return True
            process.resume()
    return False


def curves(run_dir: str) -> list:
    run = find_run(run_dir)
    return [{**row, "time": None} for seed in run.seeds for row in run.member(seed).history()]


def disturbed_sweep(nodes: Nodes, kills: int, chance: random.Random) -> tuple[dict, Counter]:
    space = {"hp.alpha": {"grid": [1.0, 2.5]}}
    file = write_sweep("s.yaml", {**CONFIG, "tracking.enabled": True}, space=space, metric="train/critic_loss")
    command, counts = ["sweep", file, "--out", "out", "--json"], Counter()
    driver = spawn(*command, env=nodes.driver_env, stderr=subprocess.DEVNULL)
    while counts["kills"] < kills:
        before = sum(saved_steps("out"))
        wait_for(lambda d=driver, b=before: d.poll() is not None or sum(saved_steps("out")) > b + 80)
        if driver.poll() is not None:
            break
        time.sleep(chance.uniform(0, 1))
        victim = chance.choice(["actor", "actor", "node", "driver"])
        running = nodes.actors(nodes.worker) + ([] if victim == "node" else nodes.actors(nodes.head))
        if not running:
            continue
        actor = chance.choice(running)
        counts["during a write"] += victim != "driver" and chance.random() < 0.5 and caught_writing(actor)
        held = saved_steps("out")
        if victim == "actor":
            actor.kill()
        elif victim == "node":
            nodes.kill_worker()
        else:
            end_group(driver)
            driver = spawn(*command, env=nodes.driver_env, stderr=subprocess.DEVNULL)
        counts.update(["kills", victim])
        print(f"{counts['kills']}: {victim}, with checkpoints at {held}", file=sys.stderr, flush=True)
    return finish(driver, timeout=1200).json, counts


def batch(kills: int, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_hdf5("data.hdf5", **pendulum_arrays(10))
        with contextlib.closing(Nodes(scratch)) as nodes:
            result, counts = disturbed_sweep(nodes, kills, random.Random(seed))
        faults = mlflow_faults(result)
        for run in result["runs"]:
            calm = rlx.train(overrides={**CONFIG, **run["params"], "train.save_freq": 8000, "tracking.enabled": False})
            faults += [f"{run['id']} is {run['status']}"] * (run["status"] != "finished")
            faults += [f"{run['id']} has other weights"] * (weights(run["run_dir"]) != weights(calm.run_dir))
            faults += [f"{run['id']} has other curves"] * (curves(run["run_dir"]) != curves(calm.run_dir))
    return {"seed": seed, **counts, "lost or changed": faults}


def main() -> None:
    isolate()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first batch")
    arguments = parser.parse_args()
    seed, left = arguments.seed, arguments.kills
    while left:
        print(json.dumps(result := batch(min(BATCH, left), seed)), flush=True)
        seed, left = seed + 1, left - result["kills"]


if __name__ == "__main__":
    main()
