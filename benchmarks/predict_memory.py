"""The peak memory of `rlx predict` at some number of rows, and at ten times as many.

    python benchmarks/predict_memory.py

The table is a CSV file with a time column and 8 observations. The figures are the predicting process's peak resident
set (RSS) and its peak of anonymous pages (private), sampled every 10 ms, torch's import included. It needs Linux.
"""

import argparse
import logging
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

import rlx

SETTINGS = {"train.total_train_steps": 2, "hp.hidden_sizes": [64, 64], "tracking.enabled": False}


def write(path: Path, rows: int) -> None:
    observations = ", ".join(f"round(sin(range * {column + 1}), 4) AS obs_{column}" for column in range(8))
    table = duckdb.sql(f"SELECT range AS time, {observations}, round(cos(range), 4) AS action FROM range({rows})")
    table.write_csv(str(path))


def measure(*words: str | Path) -> str:
    started, peaks = time.perf_counter(), {"VmHWM": 0, "RssAnon": 0}
    with subprocess.Popen([sys.executable, "-m", "rlx", "predict", *words], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            for name, size in re.findall(r"(VmHWM|RssAnon):\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peaks[name] = max(peaks[name], int(size))
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"rlx predict ended with status {process.returncode}.")
    seconds = time.perf_counter() - started
    return f"RSS {peaks['VmHWM'] / 1024:.0f} MiB, private {peaks['RssAnon'] / 1024:.0f} MiB, {seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--history-rows", type=int, default=30_000, help="for a policy with data.history=4")
    arguments = parser.parse_args()
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        log, table, out = (Path(scratch, name) for name in ("log.csv", "table.csv", "actions.csv"))
        write(log, 1000)
        forms: dict[str, list[str | Path]] = {"--out": ["--out", out], "standard output": [], "--json": ["--json"]}
        for history, fewest in ((1, arguments.rows), (4, arguments.history_rows)):
            run = rlx.train("bc", log, {**SETTINGS, "data.history": history}, out=f"{scratch}/run-{history}").run_dir
            for rows in (fewest, 10 * fewest):
                write(table, rows)
                for form in forms if history == 1 else ["--out"]:
                    print(f"history {history}, {rows:,} rows, {form}: {measure(run, table, *forms[form])}", flush=True)
                    out.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
