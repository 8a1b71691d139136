import contextlib
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
PROBES = [str(ROOT / "tests/probes.py")]
SMALL = {"hp.hidden_sizes": [16, 16], "train.batch_size": 32, "train.total_train_steps": 40, "tracking.enabled": False}

SMALL_PHASES = {
    **{f"env.learned.{kind}": {"hidden_sizes": [16, 16], "models": 3} for kind in ("prob", "mlp")},
    "env.learned.elites": 2,
    **{f"train.phases.{name}.hidden_sizes": [16, 16] for name in ("b", "q", "vae_s")},
    "train.phases.q.discount": 0.99,
}
_ROLLOUTS = {"hp.rollout_size": 50, "hp.rollout_freq": 15, "hp.rollout_length": 2}
_OWN = {
    "mopo": {**SMALL, **SMALL_PHASES, **_ROLLOUTS},
    "mobile": {**SMALL, **SMALL_PHASES, **_ROLLOUTS, "hp.penalty_samples": 2},
    "dmil": {**SMALL, "hp.model_steps": 5, "hp.rollout_freq": 15},
    "mopp": {**SMALL_PHASES, "hp.candidates": 10, "hp.proposals": 3}
    | {key: value for key, value in SMALL.items() if not key.startswith("hp.")},
}


def small(name):
    """`SMALL`, for any algorithm."""
    return _OWN.get(name, SMALL)


def flags(settings):
    return [
        f"--{key}={value if isinstance(value, str | Path) else json.dumps(value)}" for key, value in settings.items()
    ]


def write_hdf5(path, **arrays):
    import h5py

    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def random_episodes(env_id, episodes):
    import gymnasium

    env, rows = gymnasium.make(env_id), []
    env.action_space.seed(0)
    for episode in range(episodes):
        observation, done = env.reset(seed=episode)[0], False
        while not done:
            action = env.action_space.sample()
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, following, terminated, truncated))
            observation, done = following, terminated or truncated
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    return {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def actors(parent):
    """The processes below `parent` that hold a trial."""
    import psutil

    found = []
    for child in psutil.Process(parent).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if re.match(r"ray::(BC|IQL|TD3BC|Slider)", " ".join(child.cmdline())):
                found.append(child)
    return found


def saved_steps(out):
    """The last checkpoint of every member in a sweep's folder, read from the names of their files."""
    folders = Path(out).glob("runs/*/seed-*")
    return [max((int(file.name[5:14]) for file in folder.glob("step-*")), default=0) for folder in folders]


def pendulum_arrays(episodes):
    return random_episodes("Pendulum-v1", episodes)


def make_trainer(name, path, settings=None):
    from rlx.config.loading import build_config, for_actions
    from rlx.data.loading import open_dataset
    from rlx.training.preparing import prepare, start

    layers = (small(name), {"model.model_name": name, "data.path": path}, settings or {})
    config = build_config(*layers)
    dataset = open_dataset(config.data)
    config = build_config(*layers, for_actions(dataset.spaces.discrete))
    return start(config, prepare(config, dataset), lambda: dataset)


def weights(run_dir):
    """The bytes of each seed's last checkpoint."""
    from rlx.training.sweep_folder import find_run

    run = find_run(run_dir)
    return {
        seed: {key: tensor.numpy().tobytes() for key, tensor in run.member(seed).load().tensors.items()}
        for seed in run.seeds
    }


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


def end_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def wait_for(condition, timeout=900, process=None):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        assert process is None or process.poll() is None, finish(process)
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


def write_sweep(path, config, **rest):
    Path(path).write_text(json.dumps({"config": {**SMALL, **config}, **rest}, default=str))
    return path
