"""What can be shown on Linux of Windows and macOS: no POSIX-only name is needed, and no encoding is assumed."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas

import rlx
from benchmarks.harness.samples import write_sweep
from rlx.data.ingest import cache

SCRIPT = """
import os, signal, sys, warnings
import filelock, pandas, platformdirs, psutil, torch._dynamo  # these choose their code by sys.platform

for name in "sched_getaffinity getuid geteuid getgid fork killpg setsid getpgid sysconf statvfs nice".split():
    delattr(os, name)
for name in "SIGKILL SIGHUP SIGALRM SIGUSR1 SIGPIPE alarm setitimer pthread_sigmask".split():
    delattr(signal, name)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
warnings.filterwarnings("error", category=EncodingWarning, module="rlx")

from rlx.cli.main import main

for words in ("train --config=log.yaml --out=run", "sweep sweep.yaml --dry-run", "config iql", "predict run log.csv"):
    assert main(words.split()) == 0, words
"""


def test_training_planning_and_predicting_without_posix_or_utf8():
    columns = ["T °C", "Δp", "reward"]
    log = pandas.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=columns)
    log.to_csv("log.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    config = "data: {path: log.csv, observations: [T °C], actions: [Δp]}\nhp.hidden_sizes: [4]\n"
    config += "train.total_train_steps: 4\ntracking.enabled: false\n"
    Path("log.yaml").write_text(config, encoding="utf-8", newline="\r\n")
    data = {"data.path": "log.csv", "data.observations": columns[:1], "data.actions": columns[1:2]}
    write_sweep("sweep.yaml", {**data, "model.model_name": "bc"}, metric="train/actor_loss", mode="min")

    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": "cp1252"}
    command = [sys.executable, "-X", "warn_default_encoding", "-c", SCRIPT]
    done = subprocess.run(command, env=os.environ | locale, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode("cp1252")
    header, *rows = done.stdout.splitlines()[-201:]
    assert header.decode().startswith("Δp")
    assert np.isfinite([float(row.split(b",")[0]) for row in rows]).all()


def test_a_scratch_folder_that_could_not_be_deleted_stops_no_conversion(tmp_path, monkeypatch):
    """Windows keeps a file that is still mapped. Here a link stands in for it, which `rmtree` refuses too."""
    monkeypatch.setenv("RLX_CACHE", str(tmp_path / "cache"))
    (tmp_path / "kept/table").mkdir(parents=True)
    (cache.cache_root() / "scratch").mkdir(parents=True)
    (cache.cache_root() / "scratch/memory").symlink_to(tmp_path / "kept")
    log = pandas.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["x", "action", "reward"])
    assert len(rlx.load_dataset(log, {"data.observations": ["x"]}).actions) == 49
