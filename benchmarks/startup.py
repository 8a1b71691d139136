"""What rlx costs before it does any work: the commands that only look, and tracking in a one-update run.

    python -m benchmarks.startup

Each figure is the median of five runs of a fresh process. CPU time includes the process that tracks.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
SWEEP = Path(__file__).parents[1] / "tests/fixtures/stored/v1/sweep"


def seconds(*words: object) -> tuple[float, float]:
    """CPU and wall time."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "rlx", *map(str, words), "--json"], check=True, capture_output=True)
    if error := json.loads(done.stdout).get("mlflow", {}).get("error"):
        raise SystemExit(f"Tracking failed: {error}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, time.perf_counter() - started


def show(name: str, rounds: list[tuple[float, float]]) -> None:
    cpu, wall = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name}: {cpu:.2f} CPU-seconds, {wall:.2f} s", flush=True)


def main() -> None:
    for words in (["list"], ["cache"], ["status", SWEEP]):
        show(str(words[0]), [seconds(*words) for _ in range(ROUNDS)])
    with tempfile.TemporaryDirectory() as scratch:
        seconds("collect", "Pendulum-v1", "--episodes=2", f"--out={scratch}/data")
        train = ("train", "bc", f"{scratch}/data", "--train.total_train_steps=1", "--eval.n_eval_episodes=0")
        plain, tracked = [], []
        for number in range(ROUNDS):
            plain.append(seconds(*train, f"--out={scratch}/plain-{number}", "--tracking.enabled=false"))
            tracked.append(seconds(*train, f"--out={scratch}/tracked-{number}"))
    show("one update, untracked", plain)
    show("one update, tracked in a new MLflow store and TensorBoard", tracked)


if __name__ == "__main__":
    main()
