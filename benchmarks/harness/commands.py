"""The `rlx` command, in this process or in another."""

import contextlib
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.processes import end_group


def flags(settings):
    return [
        f"--{key}={value if isinstance(value, str | Path) else json.dumps(value)}" for key, value in settings.items()
    ]


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


def cli(*words):
    """The command line, in this process."""
    from rlx.cli.main import main

    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(word) for word in words])
    return Finished(status, out.getvalue(), err.getvalue())


def refused(*words):
    """The one message of a command that must end with status 2."""
    done = cli(*words)
    assert (done.status, done.out) == (2, ""), done
    assert done.err.count("error: ") == 1
    return done.err


def spawn(*words, **options):
    """The command line, in a process group of its own."""
    command = [sys.executable, "-m", "rlx", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, **{**pipes, **options})


def finish(process, timeout=900):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        end_group(process)
    return Finished(process.returncode, out, err)


def shell(*words, **options):
    return finish(spawn(*words, **options))
