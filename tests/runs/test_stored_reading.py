"""Runs of 0.1.0 whose data is now read differently: its terminals at the time limit are taken for what they are."""

import json
from pathlib import Path

import numpy as np
import pytest

import rlx
from benchmarks.harness.commands import cli, flags, refused
from benchmarks.harness.samples import SMALL, pendulum_arrays, write_hdf5

TRAIN = ("train", "bc", "log.hdf5", "--out", "run", *flags(SMALL))


@pytest.fixture(autouse=True)
def _stored_by_the_release(monkeypatch, tmp_path):
    arrays = pendulum_arrays(3)
    arrays["terminals"] = arrays.pop("timeouts")
    write_hdf5("log.hdf5", **arrays)
    assert cli(*TRAIN, "--data.time_limit=none").status == 0
    record = json.loads(Path("run/run.json").read_text())
    record["config"] |= {"data.time_limit": None, "data.split_at_jumps": False, "data.late_resets": True}
    for name in ("run.json", ".run.json.spare"):
        Path("run", name).write_text(json.dumps({**record, "code": None}))
    monkeypatch.setenv("RLX_CACHE", str(tmp_path / "new-cache"))


def test_a_finished_one_opens_acts_and_stays_finished():
    action = rlx.load_policy("run").act([1, 0, 0])
    estimate = rlx.evaluate("run", {"eval.ope.fqe.train_steps": 5}, method="fqe")
    assert np.isfinite(estimate.value)
    done = cli(*TRAIN, "--json")
    assert done.json["status"] == "finished" and "as rlx 0.1.0 read it" in done.err
    assert rlx.load_policy("run").act([1, 0, 0]) == action

    write_hdf5("log.hdf5", **pendulum_arrays(2))
    assert "fingerprint" in refused(*TRAIN)


def test_an_unfinished_one_is_refused_with_the_reason_and_resumes_as_it_was_read():
    manifest = json.loads(Path("run/seed-0/manifest.json").read_text())
    Path("run/seed-0/manifest.json").write_text(json.dumps({**manifest, "status": "stopped"}))
    assert "taken for a time limit. If the task itself ends there, set data.time_limit=none" in refused(*TRAIN)
    assert cli(*TRAIN, "--data.time_limit=none").status == 0
