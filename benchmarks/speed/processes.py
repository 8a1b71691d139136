"""A library in a process of its own, which answers calls through `common.serve`."""

import contextlib
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from subprocess import PIPE
from typing import Any

from benchmarks.harness import ROOT
from benchmarks.speed.common import ANSWER

BEST = {"OMP_NUM_THREADS": "1", "MALLOC_TRIM_THRESHOLD_": str(2**29), "MALLOC_MMAP_THRESHOLD_": str(2**29)}
"""Every library gets the allocator's settings that rlx makes for itself."""


@contextlib.contextmanager
def process(python: str, module: str, *, pinned: bool = True) -> Iterator[Callable[..., Any]]:
    """A new process on one core, as a function that makes a call there."""
    pin = ("taskset", "-c", str(min(os.sched_getaffinity(0)))) if pinned else ()
    command = [*pin, python, "-m", f"benchmarks.{module}"]
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | BEST, stdin=PIPE, stdout=PIPE, text=True) as child:

        def ask(*call: object) -> Any:
            print(json.dumps(call), file=child.stdin, flush=True)
            return json.loads(next(line for line in child.stdout if line.startswith(ANSWER)).removeprefix(ANSWER))

        yield ask


def once(python: str, module: str, *call: object, pinned: bool = True) -> Any:
    with process(python, module, pinned=pinned) as ask:
        return ask(*call)
