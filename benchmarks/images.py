"""Learning from images, on the rendered task in chase.py. It prints a line of JSON for each measure.

python -m benchmarks.images [learning] [others] [storage] [speed] [--peer PYTHON_WITH_D3RLPY]
"""

import argparse
import itertools
import json
import logging
import shutil
import subprocess
import sys
import time

import h5py
import numpy as np
import psutil

import rlx
from benchmarks.chase import STEPS, play
from benchmarks.harness.isolation import isolate
from benchmarks.images_peer import BATCH, UPDATES, WARM_UP, arrays
from benchmarks.speed.processes import process
from rlx.config.loading import build_config
from rlx.data.ingest import cache
from rlx.data.ingest.loading import open_dataset
from rlx.jobs.offline import OfflineJob

SEEDS, EPISODES, NOISE = (0, 1, 2), 250, 0.2
ONE_THREAD = {"train.device": "cpu", "train.threads": 1, "train.batch_size": BATCH}


def returns(name, view, steps, **options):
    """Each seed's mean return, over 50 episodes."""
    settings = {
        **ONE_THREAD,
        "train.seeds": SEEDS,
        "train.total_train_steps": steps,
        "eval.n_eval_episodes": 50,
        "env.external.env_name": "Chase-v0",
        "env.external.env_kwargs": {"view": view, **options},
    }
    config = build_config({"model.model_name": name}, settings)
    loop = OfflineJob.check(
        config, open_dataset(config.data, source=play(EPISODES, NOISE, view=view, **options))
    ).start()
    loop.run()
    return [round(loop.row(member)["eval/return_mean"], 2) for member in range(len(SEEDS))]


def learning(_):
    """bc from frames, and from the states of the same episodes."""
    random, log = (play(EPISODES, noise, view="state")["rewards"].sum() / EPISODES for noise in (1, NOISE))
    found = {view: returns("bc", view, 3000) for view in ("state", "image")}
    shares = (np.array(found["image"]) - random) / (np.mean(found["state"]) - random)
    return {"random": round(random, 2), "log": round(log, 2), **found, "share_of_gain": shares.round(3).tolist()}


def others(_):
    """The algorithms with critics, on smaller frames."""
    return {name: returns(name, "image", 1500, size=32) for name in ("iql", "td3_bc", "rebrac")}


def private_megabytes(path):
    """The most that a new process holds apart from mapped files, over 300 updates of three members."""
    config = build_config({"model.model_name": "bc", "data.path": path, "train.seeds": SEEDS, **ONE_THREAD})
    loop, most = OfflineJob.check(config, open_dataset(config.data)).start(), 0
    while loop.step < 300:
        loop.run(loop.step + 20)
        memory = psutil.Process().memory_info()
        most = max(most, memory.rss - memory.shared)
    return round(most / 1e6)


def storage(home):
    found = {}
    for frames in (10_000, 100_000):
        with h5py.File(path := home / f"{frames}.hdf5", "w") as file:
            for piece in range(frames // (50 * STEPS)):
                for name, values in play(50, 1, seed=piece).items():  # random actions, so that frames do not repeat
                    if not piece:
                        file.create_dataset(
                            name,
                            (0, *values.shape[1:]),
                            values.dtype,
                            maxshape=(None, *values.shape[1:]),
                            chunks=(8, *values.shape[1:]),
                        )
                    file[name].resize(len(file[name]) + len(values), axis=0)
                    file[name][-len(values) :] = values
        cache.clear()
        started, dataset = time.process_time(), rlx.load_dataset(path)
        seconds, code = time.process_time() - started, f"print(images.private_megabytes({str(path)!r}))"
        private = subprocess.check_output([sys.executable, "-c", f"from benchmarks import images; {code}"])
        found[len(dataset)] = {
            "distinct_frames": len(dataset.frames),
            "cache_gb": round(cache.size() / 1e9, 3),
            "conversion_cpu_seconds": round(seconds, 1),
            "private_mb": int(private),
        }
    return found


def own_update(name, seed):
    """CPU milliseconds for an update of one member, with its random shifts; and the number of its actor's weights."""
    config = build_config({"model.model_name": name, "train.seeds": [seed], **ONE_THREAD})
    loop = OfflineJob.check(config, open_dataset(config.data, source=arrays())).start()
    loop.run(WARM_UP)
    started = time.process_time()
    loop.run(WARM_UP + UPDATES)
    milliseconds, algorithm = (time.process_time() - started) / UPDATES * 1e3, loop.policy.algorithm
    return round(milliseconds, 1), getattr(algorithm, "learner", algorithm).actor.flat.numel()


def speed(peer):
    """The libraries take turns, a round for each seed."""
    names, found = ("bc", "td3_bc", "iql"), {}
    with process(peer, "images_peer") as d3rlpy:
        for seed, name in itertools.product(SEEDS, names):
            milliseconds, weights = d3rlpy("update", name, seed)
            own, own_weights = own_update(name, seed)
            assert own_weights == weights, "The two libraries' networks differ."
            found.setdefault(name, {"rlx_ms": [], "d3rlpy_ms": []})["rlx_ms"].append(own)
            found[name]["d3rlpy_ms"].append(milliseconds)
    return found


def main():
    measures = {function.__name__: function for function in (learning, others, storage, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="+", choices=measures)
    parser.add_argument("--peer", default=sys.executable)
    arguments, home = parser.parse_args(), isolate()
    logging.getLogger("rlx").setLevel(logging.ERROR)
    try:
        for name in arguments.measures:
            print(json.dumps({name: measures[name](arguments.peer if name == "speed" else home)}), flush=True)
    finally:
        shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    main()
