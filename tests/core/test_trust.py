"""Data is never code, and a stored run imports only what this user has named."""

import json
import os
import re
import shlex
import shutil
import sys
import uuid
from pathlib import Path

import pytest

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, flags, refused, shell
from benchmarks.harness.samples import SMALL

PAYLOAD = """
import pathlib, gymnasium
pathlib.Path("ran").touch()
gymnasium.register("{name}-v0", "gymnasium.envs.classic_control.pendulum:PendulumEnv", max_episode_steps=5)

def reward(s):
    return s[:, 0]
"""


@pytest.fixture
def payload(tmp_path, monkeypatch):
    """The name of a module that nobody has named, beside a released dataset and runs. It leaves a file if it runs."""
    shutil.copytree(ROOT / "tests/fixtures/stored/v1", ".", dirs_exist_ok=True)
    name = f"theirs{uuid.uuid4().hex}"
    for folder in (".", "dataset"):
        Path(folder, f"{name}.py").write_text(PAYLOAD.format(name=name))
    monkeypatch.syspath_prepend(tmp_path)  # as under `python -m rlx`
    yield name
    for module in (name, "dataset", f"dataset.{name}"):
        sys.modules.pop(module, None)


def edit(path, change):
    record = json.loads(Path(path).read_text())
    change(record)
    Path(path).write_text(json.dumps(record))


def set_environment(**fields):
    edit(
        "dataset/data/metadata.json",
        lambda metadata: metadata.update(env_spec=json.dumps(json.loads(metadata["env_spec"]) | fields)),
    )


@pytest.mark.parametrize(
    "fields",
    [
        '{"id": "dataset.NAME:Pendulum-v1"}',
        '{"id": "NAME:NAME-v0"}',
        '{"id": "NAME-v0", "entry_point": "NAME:Env"}',
        '{"additional_wrappers": [{"name": "Own", "entry_point": "NAME:Own", "kwargs": {}}]}',
    ],
    ids=["in the dataset", "in the working folder", "entry point", "wrapper"],
)
def test_a_dataset_imports_nothing(payload, fields):
    set_environment(**json.loads(fields.replace("NAME", payload)))
    rlx.load_dataset("dataset")
    train = ["train", "bc", "dataset", "--out=mine", *flags({**SMALL, "eval.n_eval_episodes": 1})]
    for command in (["inspect", "dataset"], ["convert", "dataset", "--out=./converted"], train):
        assert cli(*command).status == 0
    cli("evaluate", "mine")
    assert not Path("ran").exists()


def test_a_dataset_may_name_an_installed_package(payload):
    set_environment(id="gymnasium.envs:Pendulum-v1")
    run = rlx.train("bc", "dataset", {**SMALL, "eval.n_eval_episodes": 1}, out="mine")
    assert run.members[0].return_mean < 0


@pytest.mark.slow
def test_a_built_in_algorithm_needs_none_of_a_runs_imports(payload):
    edit("run/run.json", lambda record: record["config"].update(imports=[f"{payload}.py"]))
    rlx.load_policy("run")
    for command in (["evaluate", "run"], ["report", "run"], ["train", "--from=run", "--tracking.enabled=false"]):
        assert cli(*command).status == 0
    assert not Path("ran").exists()


@pytest.mark.parametrize("route", ["id", "imports"])
def test_a_runs_environment_is_refused_until_its_module_is_named(payload, route):
    def change(record):
        record["problem"]["env"]["id"] = f"{payload}:" * (route == "id") + f"{payload}-v0"
        record["config"]["imports"] = [f"{payload}.py"] * (route == "imports")

    edit("run/run.json", change)
    rlx.load_policy("run")
    flag = re.search(r"--imports=\S+", refused("evaluate", "run"))[0]
    assert flag in refused("report", "run")
    cli("train", "--from=run", "--tracking.enabled=false")
    assert not Path("ran").exists()
    assert cli("evaluate", "run", flag).status == 0
    assert cli("evaluate", "run").status == 0


@pytest.mark.parametrize("key", ["data.reward_fn", "data.done_fn", "data.cost_fn"])
def test_a_runs_data_function_is_refused_until_it_is_named(payload, key):
    edit("run/run.json", lambda record: record["config"].update({key: f"{payload}.py:reward"}))
    assert cli("evaluate", "run").status == 0
    assert re.search(rf"--imports=\S*{payload}\.py", refused("train", "--from=run", "--tracking.enabled=false"))
    assert not Path("ran").exists()


def test_an_online_runs_schedule_is_not_run_unless_it_is_named(payload):
    edit("online/run.json", lambda record: record["config"].update({"online.tasks": f"{payload}.py:reward"}))
    rlx.load_policy("online")
    cli("evaluate", "online")
    assert "--imports" in refused("online", "--from=online", "--tracking.enabled=false")
    assert not Path("ran").exists()


@pytest.mark.slow
def test_another_users_algorithm_opens_with_the_flag_that_the_refusal_prints(pendulum, tmp_path):
    source = (ROOT / "tests/support/probes.py").read_text()
    Path("theirs.py").write_text(f"{source}\nPath('ran').touch()  # {uuid.uuid4()}\n")
    elsewhere = {**os.environ, "XDG_DATA_HOME": str(tmp_path / "them"), "RLX_CACHE": str(tmp_path / "them")}
    done = shell("train", "probe", pendulum, "--imports=theirs.py", "--out=a run", *flags(SMALL), env=elsewhere)
    assert done.status == 0, done.err
    for name in ("ran", "theirs.py"):
        Path(name).unlink()
    Path("rows.csv").write_text("observations[0],observations[1],observations[2]\n0,1,0\n")

    refusal = shell("predict", "a run", "rows.csv")
    assert (refusal.status, Path("ran").exists()) == (2, False)
    (flag,) = shlex.split(re.search(r"--imports=.*(?= \(in Python)", refusal.err)[0])
    assert shell("predict", "a run", "rows.csv", flag).status == 0
