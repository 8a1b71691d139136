"""What the benchmarks and the tests share. It imports nothing of `tests`."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
