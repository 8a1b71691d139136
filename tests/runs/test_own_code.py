"""A run records the code that trained it, and is never taken for the result of other code."""

import hashlib
import json
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import rlx
from benchmarks.harness.commands import cli, flags, refused, shell
from benchmarks.harness.runs import weights
from benchmarks.harness.samples import SMALL
from rlx.algorithms import registry

MINE = """
from rlx.algorithms.bc import BC
from rlx.extend import register
from mine_parts import SCALE

@register
class Mine(BC):
    name = "mine"

    def act(self, observations):
        return super().act(observations) * 0 + SCALE
"""
ONLINE = {
    "hp.hidden_sizes": [8],
    "tracking.enabled": False,
    "eval.n_eval_episodes": 0,
    "online": {"budget": 20, "epoch": 10, "warmup_steps": 10, "buffer_size": 20},
}


@pytest.fixture(autouse=True)
def _forgotten_afterwards(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    restore = registry.snapshot()
    yield
    restore()
    for name in ("mine", "mine_parts"):
        sys.modules.pop(name, None)


def write_mine(folder=".", scale=0.25):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "mine.py").write_text(MINE)
    Path(folder, "mine_parts.py").write_text(f"SCALE = {scale}\n")


def train(pendulum, out, folder="."):
    return ["train", "mine", pendulum, f"--imports={folder}/mine.py", f"--out={out}", *flags(SMALL)]


def action(run):
    return rlx.load_policy(run).act([0, 1, 0]).item()


def test_a_run_records_the_version_the_commit_and_the_users_modules(pendulum):
    write_mine()
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@plant.example"]
    for words in (["init"], ["commit", "--allow-empty", "-m", "Begin"], ["rev-parse", "HEAD"]):
        commit = subprocess.run([*git, *words], capture_output=True, text=True, check=True).stdout.strip()
    assert cli(*train(pendulum, "run")).status == 0
    code = json.loads(Path("run/run.json").read_text())["code"]
    assert (code["rlx_version"], code["commit"]) == (metadata.version("rlx"), commit)
    assert {module["copy"] for module in code["modules"]} == {"mine.py", "mine_parts.py"}
    for module in code["modules"]:
        content = Path(module["copy"]).read_bytes()
        assert Path("run/code", module["copy"]).read_bytes() == content
        assert module["sha256"] == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("name", ["mine.py", "mine_parts.py"])
def test_an_edited_module_is_refused_by_name_until_the_edit_is_undone(pendulum, name):
    write_mine()
    assert cli(*train(pendulum, "run")).status == 0
    Path(name).write_text(Path(name).read_text() + "SCALE = 0.5\n")
    assert f"{name} has been edited" in refused(*train(pendulum, "run"))
    shutil.copy(f"run/code/{name}", name)
    assert cli(*train(pendulum, "run")).status == 0


def test_edited_code_is_refused_in_the_default_folder_too(pendulum):
    def trained(scale):
        write_mine(scale=scale)
        return rlx.train("mine", pendulum, {**SMALL, "imports": ["mine.py"]}).run_dir

    first = trained(0.25)
    with pytest.raises(rlx.UserError, match=r"mine_parts\.py has been edited.*--out"):
        trained(0.5)
    assert trained(0.25) == first


def test_an_edited_schedule_of_tasks_is_refused_by_name():
    def trained(gravity):
        Path("tasks.py").write_text(f"def task(n):\n    return {{'gravity': {gravity}}}\n")
        return rlx.train_online("sac", "Pendulum-v1", {**ONLINE, "online.tasks": "tasks.py:task"}, out="run")

    trained(5)
    with pytest.raises(rlx.UserError, match=r"tasks\.py has been edited"):
        trained(6)


def test_each_submission_has_its_own_copy_of_a_module_and_each_run_keeps_its_version(pendulum):
    """Ray unpacks a job's files into a new folder each time."""
    for folder, scale in (("first", 0.25), ("same", 0.25), ("edited", 0.5)):
        write_mine(folder, scale)
    assert cli(*train(pendulum, "old", "first")).status == 0
    shutil.rmtree("first")
    assert cli(*train(pendulum, "old", "same")).status == 0
    assert "mine_parts.py has been edited" in refused(*train(pendulum, "old", "edited"))
    assert cli(*train(pendulum, "new", "edited")).status == 0
    assert [action(run) for run in ("old", "new", "old")] == pytest.approx([0.5, 1, 0.5], abs=0.02)
    assert cli("train", "--from=old", "--out=further", "--tracking.enabled=false").status == 0
    assert action("further") == action("old")


def test_a_run_opens_though_the_place_of_its_original_cannot_be_read(pendulum):
    """Another user's home gives such an error. A name that is too long gives one to root too."""
    write_mine("job")
    assert cli(*train(pendulum, "run", "job")).status == 0
    Path("run/run.json").write_text(Path("run/run.json").read_text().replace("/job/", f"/{'x' * 300}/"))
    assert action("run") == pytest.approx(0.5, abs=0.02)


def test_a_changed_copy_is_not_run(pendulum):
    write_mine("job")
    assert cli(*train(pendulum, "run", "job")).status == 0
    shutil.rmtree("job")
    Path("run/code/mine_parts.py").write_text("open('ran', 'w')\nSCALE = 1\n")
    with pytest.raises(rlx.UserError, match=r"mine_parts\.py is missing or has been changed"):
        rlx.load_policy("run")
    assert not Path("ran").exists()


@pytest.mark.slow
def test_a_run_and_its_mlflow_artifact_open_after_the_original_files_are_gone(pendulum):
    write_mine("job")
    episodes = ["--env.external.env_name=Pendulum-v1", "--eval.n_eval_episodes=1", "--eval.max_episode_steps=5"]
    assert cli(*train(pendulum, "run", "job"), *episodes, "--tracking.enabled=true").status == 0
    shutil.rmtree("job")
    of_run, of_seed = Path("run/mlflow-artifacts").rglob("policy")  # in either order
    shutil.move(of_run, "downloaded")
    shutil.move(of_seed, "other")
    shutil.rmtree("run")
    done = shell("report", "downloaded", "--json")
    assert done.json["datasets"][0]["fresh_score"] < 0
    assert weights("other") == weights("downloaded")


@pytest.mark.slow
def test_the_main_script_is_never_copied_and_only_its_algorithm_counts(pendulum):
    def run(password, scale):
        start = MINE.replace("from mine_parts import SCALE", "import rlx").replace("SCALE", str(scale))
        call = f"rlx.train('mine', {str(pendulum)!r}, {SMALL}, out='run')"
        Path("script.py").write_text(f"{start}\nPASSWORD = {password!r}\n{call}\n")
        return subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)

    assert run("Zq7hunter", 0.25).returncode == 0
    assert not [file for file in Path("run").rglob("*") if file.is_file() and b"Zq7hunter" in file.read_bytes()]
    assert run("another", 0.25).returncode == 0
    assert "Mine in the main script has been edited" in run("another", 0.5).stderr
