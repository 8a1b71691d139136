"""Starting, awaiting and ending processes and local servers."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time


def actors(parent):
    """The processes below `parent` that hold a trial."""
    import psutil

    found = []
    for child in psutil.Process(parent).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if re.match(r"ray::SweepTrial", " ".join(child.cmdline())):
                found.append(child)
    return found


def end_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _last_words(process):
    """The status and output of a process that has ended. Its children go first, since they may hold its pipes."""
    end_group(process)
    return process.returncode, *process.communicate()


def wait_for(condition, timeout=900, process=None):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        assert process is None or process.poll() is None, _last_words(process)
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def service(command, port, **options):
    """A server, from when it listens until the block ends. Then it and its children are ended, by id."""
    import psutil

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **{**quiet, **options})
    try:
        wait_for(lambda: listening(port), process=process)
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        end_group(process)


def mlflow_server(folder, port):
    store = ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--artifacts-destination", f"{folder}/artifacts"]
    command = ["mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1, *store]
    return service(command, port, env={**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
