"""What Tune and tracking cost.

    python -m benchmarks.overhead [rate] [outage] [trials]

rate: a trial's member-updates a second by the clock, from its first logged step to its last, beside a
bare OfflineLoop's, in turns. The trial logs and checkpoints, and is tracked in MLflow.
outage: the same rate of `rlx train`, before and after its MLflow server is stopped.
trials: the driver's memory, and the time between trials, over 200 short ones.
"""

import argparse
import contextlib
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness.commands import finish, flags, shell, spawn
from benchmarks.harness.isolation import isolate
from benchmarks.harness.processes import free_port, mlflow_server
from benchmarks.harness.runs import make_job, saved_steps
from benchmarks.harness.samples import SMALL, write_hdf5, write_sweep
from benchmarks.speed.common import arrays
from rlx.runs.sweep_folder import find_run

CONFIG = {
    "model.model_name": "td3_bc",
    "data.path": "data.hdf5",
    "train.seeds": [0, 1, 2, 3],
    "hp.hidden_sizes": [64, 64],
    "train.batch_size": 256,
    "train.total_train_steps": 6000,
    "train.summary_freq": 200,
    "train.save_freq": 2000,
    "tracking.enabled": True,
}


def rate_of(rows: list[dict]) -> float:
    return len(CONFIG["train.seeds"]) * (rows[-1]["step"] - rows[0]["step"]) / (rows[-1]["time"] - rows[0]["time"])


def rate() -> None:
    ratios = []
    for turn in range(3):
        loop = make_job(SMALL, CONFIG).start()
        loop.run()
        file = write_sweep("s.yaml", CONFIG, metric="train/critic_loss")
        result = shell("sweep", file, "--out", f"rate{turn}", "--json").json
        bare, trial = rate_of(loop.histories[0]), rate_of(find_run(result["best"]["run_dir"]).member(0).history())
        ratios.append(trial / bare)
        print(f"bare engine {bare:.0f}, trial {trial:.0f}: {trial / bare:.0%}", flush=True)
    print(f"a trial's rate: median {statistics.median(ratios):.0%} of the bare engine's")


def outage() -> None:
    port = free_port()
    settings = {**CONFIG, "tracking.uri": f"http://127.0.0.1:{port}", "train.total_train_steps": 10**7}
    with mlflow_server(Path.cwd(), port):
        process = spawn("train", "--out", "outage", *flags(settings))
        time.sleep(35)
    stopped = time.time()
    time.sleep(30)
    process.send_signal(signal.SIGINT)
    finish(process)
    rows = find_run("outage").member(0).history()
    up, down = [row for row in rows if row["time"] < stopped], [row for row in rows if row["time"] > stopped]
    print(f"server up {rate_of(up):.0f}, down {rate_of(down):.0f}: {rate_of(down) / rate_of(up):.0%}")


def trials() -> None:
    config = {**CONFIG, "train.seeds": [0], "train.total_train_steps": 20}
    space = {"hp.alpha": {"uniform": [1, 4]}}
    file = write_sweep("s.yaml", config, space=space, samples=200, metric="train/critic_loss")
    driver, marks = spawn("sweep", file, "--out", "many", stderr=subprocess.DEVNULL), {}
    for count in (10, 50, 100, 150, 195):
        while sum(step > 0 for step in saved_steps("many")) < count and driver.poll() is None:
            time.sleep(0.2)
        marks[count] = (time.monotonic(), psutil.Process(driver.pid).memory_info().rss / 2**20)
    assert finish(driver).status == 0
    for (first, (began, _)), (last, (ended, memory)) in zip(marks.items(), list(marks.items())[1:], strict=False):
        print(
            f"trials {first} to {last}: {(ended - began) / (last - first):.2f} s each; the driver holds {memory:.0f} MB"
        )


def main() -> None:
    isolate()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["rate", "outage", "trials"])
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_hdf5("data.hdf5", **arrays())
        for part in parser.parse_args().parts:
            {"rate": rate, "outage": outage, "trials": trials}[part]()


if __name__ == "__main__":
    main()
