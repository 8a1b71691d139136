"""Dynamics that 0.1.0 stored still open, and resume.

It wrote `fixtures/stored/dynamics` by `rlx train mopo dataset`, with the settings in each run.json. `stopped` was
interrupted in its phase, and `recorded.json` has one step of the learned environment of `mopo`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli

STORED = ROOT / "tests/fixtures/stored"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(STORED / "dynamics", tmp_path, dirs_exist_ok=True)
    shutil.copytree(STORED / "v1/dataset", tmp_path / "dataset")
    monkeypatch.setenv("RLX_CACHE", str(tmp_path / "cache"))


def test_they_step_as_they_did(caplog):
    with caplog.at_level("INFO", "rlx"):
        env = rlx.load_learned_env("mopo", 2)
    assert "Phase d: already done" in caplog.text
    env.reset(seed=0)
    observations, rewards, *_ = env.step([[1.0], [-0.5]])
    recorded = json.loads(Path("recorded.json").read_text())
    np.testing.assert_allclose(np.column_stack([observations, rewards]), recorded, rtol=1e-4, atol=1e-5)


def test_a_phase_that_was_under_way_resumes_under_the_changelogs_upgrade_step():
    Path("same.json").write_text(json.dumps(json.loads(Path("stopped/run.json").read_text())["config"]))
    done = cli("train", "--config=same.json", "--out=stopped", "--env.learned.train_steps=40", "--json")
    assert "Phase d: training" in done.err and "from step 16" in done.err
    assert done.json["status"] == "finished"


def test_a_run_with_no_summary_of_its_log_judges_readings_by_their_deviations():
    assert rlx.load_policy("mopo").unfamiliar([[1, 0, 0], [1, 0, 40], [np.nan, 0, 0]]).tolist() == [False, True, True]
