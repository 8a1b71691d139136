"""Converting 1 and 10 million rows: time, private memory, the time to open again, and sharing.

    python benchmarks/conversion.py

The data has 7 observations, 2 actions and a reward, in episodes of 1,000 rows. `long` is a CSV file with a row for
each of those values, and `resampled` is the same with each time up to 2 s off. Memory is the peak of the converting
process's anonymous pages, and of all its resident ones, sampled every 10 ms, torch's import included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

OPEN = """
import logging, sys, time, rlx.api
logging.disable()
started = time.perf_counter()
dataset = rlx.api.load_dataset(sys.argv[1], {"data.resample": "1min"} if "resampled" in sys.argv[1] else {})
print(time.perf_counter() - started, flush=True)
if len(sys.argv) > 2:
    print(dataset.observations.sum() + dataset.next_observations.sum(), flush=True)
    sys.stdin.read()
"""


def write(path: Path, rows: int) -> None:
    import duckdb
    import h5py
    import pandas

    names, random = [*(f"obs_{i}" for i in range(7)), "action_0", "action_1", "reward"], np.random.default_rng(0)
    if path.stem.endswith(("long", "resampled")):
        seconds = 60 * (np.arange(rows) // 10) + random.integers(-2, 3, rows) * path.stem.endswith("resampled")
        columns = {
            "Timestamp": np.datetime64("2024-01-01T00:00:00") + seconds,
            "Value": random.normal(size=rows).round(4),
        }
        frame = pandas.DataFrame(columns).assign(Tag=pandas.Categorical.from_codes(np.arange(rows) % 10, names))
        duckdb.from_df(frame.assign(Quality="Good")).write_csv(str(path))
        return
    values = random.normal(size=(rows, 10)).astype(np.float32)
    if path.suffix == ".hdf5":
        with h5py.File(path, "w") as file:
            arrays = {"observations": values[:, :7], "actions": values[:, 7:9], "rewards": values[:, 9]}
            file.update(arrays, timeouts=np.arange(rows) % 1000 == 999)
        return
    frame = pandas.DataFrame(values, columns=names)
    table = duckdb.from_df(frame.assign(episode=np.arange(rows) // 1000, time=np.arange(rows)))
    (table.write_csv if path.suffix == ".csv" else table.write_parquet)(str(path))


def memory_mb(pid: int) -> list[float]:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return [int(fields.get(name, "0").split()[0]) / 1024 for name in ("RssAnon", "VmRSS")]


def opened(path: Path) -> tuple[float, np.ndarray]:
    process, peak = subprocess.Popen([sys.executable, "-c", OPEN, path], stdout=subprocess.PIPE), np.zeros(2)
    while process.poll() is None:
        peak = np.maximum(peak, memory_mb(process.pid))
        time.sleep(0.01)
    return float(process.stdout.read()), peak


def shared(path: Path) -> dict[str, int]:
    """Four processes read all the observations. Pss divides each resident page among those that map it."""
    import psutil

    command = [sys.executable, "-c", OPEN, path, "hold"]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(4)]
    for process in processes:
        process.stdout.readline(), process.stdout.readline()
    maps = [m for p in processes for m in psutil.Process(p.pid).memory_maps() if m.path.endswith("observations")]
    for process in processes:
        process.communicate()
    return {"mapped_mb": sum(m.rss for m in maps) >> 20, "resident_mb": sum(m.pss for m in maps) >> 20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["hdf5", "parquet", "csv", "long", "resampled"])
    print("| Format | 1 million rows | 10 million | Ratio | Private memory | Resident | Opening it again |")
    print("|---|---|---|---|---|---|---|")
    for suffix in parser.parse_args().formats:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["RLX_CACHE"], found = scratch, []
            for rows in (1_000_000, 10_000_000):
                path = Path(scratch) / (
                    f"{rows}-{suffix}.csv" if suffix in ("long", "resampled") else f"{rows}.{suffix}"
                )
                write(path, rows)
                os.sync()
                found.append(opened(path))
            (small, _), (large, peak), (again, _) = *found, opened(path)
            times, memory = (
                f"{small:.1f} s | {large:.1f} s | {large / small:.1f}",
                "{:.0f} MB | {:.0f} MB".format(*peak),
            )
            print(f"| {suffix} | {times} | {memory} | {again:.2f} s |")
            if suffix == "hdf5":
                print(json.dumps(shared(path)), file=sys.stderr)


if __name__ == "__main__":
    main()
