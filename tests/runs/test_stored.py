"""What earlier versions of rlx stored still opens, and means the same. See fixtures/stored/write.py."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, refused
from tests.support.stored import READINGS, pick, policies

STORED = ROOT / "tests/fixtures/stored"


def close_to(value):
    """Another CPU rounds differently."""
    if isinstance(value, dict):
        return {key: close_to(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(close_to, value))
    return pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value


@pytest.fixture(params=sorted(folder.name for folder in STORED.glob("v*")))
def recorded(request, tmp_path):
    """What was read from the files when they were new. The test works in a copy of them."""
    shutil.copytree(STORED / request.param, tmp_path, dirs_exist_ok=True)
    return json.loads(Path("recorded.json").read_text())


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * name.startswith("report")) for name in READINGS]
)
def test_it_reads_as_it_did(recorded, name):
    assert READINGS[name]() == close_to(recorded[name])


def test_a_stopped_run_resumes_and_ends_as_the_unbroken_one_did(recorded):
    Path("same.json").write_text(json.dumps(json.loads(Path("stopped/run.json").read_text())["config"]))
    done = cli("train", "--config", "same.json", "--out", "stopped", "--json")
    assert "Phase vae_s: already done" in done.err and "from step 20" in done.err
    assert (done.json["status"], done.json["score"]) == ("finished", close_to(recorded["status of run"][0]["score"]))
    assert policies("stopped") == close_to(recorded["policies of run"])


@pytest.mark.parametrize("search", ["random", "grid"])
def test_a_stored_sweep_is_found_finished_by_its_command(recorded, search):
    """Format 1 could store `grid`, which meant the same as `random`."""
    stored = json.loads(Path("sweep/sweep.json").read_text())
    spec = stored["spec"]
    Path("sweep/sweep.json").write_text(json.dumps({**stored, "spec": {**spec, "search": search}}))
    spec["space"] = {key: {way["kind"]: way["values"]} for key, way in spec["space"].items()}
    Path("same.json").write_text(json.dumps(spec))
    runs = cli("sweep", "same.json", "--out", "sweep", "--json").json["runs"]
    assert [pick(run, "id status score") for run in runs] == [
        pick(run, "id status score") for run in recorded["status of sweep"]
    ]


@pytest.mark.parametrize(
    ("pattern", "key", "command"),
    [
        ("run/run.json", "format", "status run"),
        ("run/seed-1/manifest.json", "format", "status run"),
        ("stopped/phases/*/manifest.json", "format", None),
        ("sweep/sweep.json", "format", "status sweep"),
        ("sweep/runs/*/schedule.json", "format", "status sweep"),
        ("dataset/data/metadata.json", "rlx_format", "inspect dataset"),
    ],
)
def test_a_later_format_is_refused_by_name(recorded, pattern, key, command):
    Path("same.json").write_text(json.dumps(json.loads(Path("stopped/run.json").read_text())["config"]))
    file = min(Path().glob(pattern))
    content = json.loads(file.read_text())
    assert content[key] >= 1
    file.write_text(json.dumps({**content, key: 99}))
    words = (command or "train --config same.json --out stopped").split()
    assert f"{file.name} has format 99, and this rlx reads up to" in refused(*words)


def test_later_experience_is_refused_by_name(recorded):
    file = min(Path("online/seed-0/experience").iterdir())
    safetensors.numpy.save_file({**safetensors.numpy.load_file(file), "format": np.array([99])}, file)
    message = refused("collect", "Pendulum-v1", "--policy=online", "--experience", "--out", "met")
    assert "experience has format 99" in message


def test_the_files_are_small_and_name_no_machine():
    files = [file for file in STORED.glob("v*/**/*") if file.is_file()]
    assert 0 < sum(file.stat().st_size for file in files) < 500_000 * len(list(STORED.glob("v*")))
    assert [file for file in files if re.search(rb'"/\w+/', file.read_bytes())] == []
