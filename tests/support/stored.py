"""What is read from a stored fixture: once when it is written, and again by each test."""

import json
import tempfile
from functools import partial
from pathlib import Path

import rlx
from benchmarks.harness.commands import cli

OBSERVATIONS = [[1.0, 0.0, 0.0], [0.0, -1.0, 3.0], [-0.6, 0.8, -5.0]]


def pick(record, names):
    return {name: record[name] for name in names.split()}


def dataset(path="dataset"):
    data = rlx.load_dataset(path)
    return {"fingerprint": data.fingerprint, "episodes": data.episodes, "rows": len(data), "mean": data.return_mean}


def experience():
    with tempfile.TemporaryDirectory() as scratch:
        done = cli("collect", "Pendulum-v1", "--policy=online", "--policy-seed=1", "--experience", "--out", scratch)
        assert done.status == 0, done.err
        return dataset(scratch)


def policies(folder):
    each = [rlx.load_policy(folder, seed, step="latest" if folder == "stopped" else None) for seed in (0, 1)]
    return {
        "actions": [policy.act(OBSERVATIONS).tolist() for policy in each],
        "distances": [policy.distance(OBSERVATIONS).tolist() for policy in each if policy.knows_distance],
    }


def results(folder):
    rows = json.loads(rlx.load_results(folder).to_json(orient="records"))
    return [pick(row, "run seed status algorithm steps return_mean score hp.hidden_sizes") for row in rows]


def status(folder):
    runs = cli("status", folder, "--json").json["runs"]
    return [pick(run, "id status steps unit score params changes") for run in runs]


def report(folder):
    (found,) = cli("report", folder, "--json").json["datasets"]
    assert (found["best"] or folder) in Path(folder, "report.html").read_text()
    return pick(found, "best search_score fresh_score")


JOBS = ("run", "stopped", "online", "sweep")
READINGS = {
    "dataset": dataset,
    "experience": experience,
    **{f"{read.__name__} of {job}": partial(read, job) for read in (policies, results, status) for job in JOBS},
    **{f"report of {job}": partial(report, job) for job in ("run", "online", "sweep")},
}
