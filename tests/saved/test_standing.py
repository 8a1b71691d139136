"""What a folder stands for: an unfinished run, a sweep, and a sweep that is ranked by an estimate."""

import json
import shutil
from pathlib import Path

import pytest

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, refused

ROW = [0, 1, 0]
USES = {
    "predict": lambda run: ["predict", run, "rows.csv"],
    "export": lambda run: ["export", run, "--format=onnx", "--out=policy.onnx"],
    "train": lambda run: ["train", "--from", run, "--out=further", "--tracking.enabled=false"],
    "collect": lambda run: ["collect", "Pendulum-v1", "--policy", run, "--episodes=1", "--out=./collected"],
}


@pytest.fixture(autouse=True)
def _released_folders(_in_scratch_folder):
    """`stopped` is `run` as it was at step 20 of 40."""
    shutil.copytree(ROOT / "tests/fixtures/stored/v1", ".", dirs_exist_ok=True)
    Path("rows.csv").write_text("observations[0],observations[1],observations[2]\n0,1,0\n")


def action(run, **options):
    return rlx.load_policy(run, **options).act(ROW).item()


@pytest.mark.parametrize("use", USES)
def test_an_unfinished_run_is_refused_with_its_step_and_the_flag(use):
    message = refused(*USES[use]("stopped"))
    assert "step 20 of 40" in message and "--step=20" in message


@pytest.mark.parametrize("use", ["predict", "train", "collect", pytest.param("export", marks=pytest.mark.slow)])
def test_an_unfinished_run_is_taken_at_a_named_step(use):
    done = cli(*USES[use]("stopped"), "--step=latest")
    assert done.status == 0, done.err


def test_a_step_names_one_checkpoint():
    with pytest.raises(rlx.UserError, match="unfinished"):
        rlx.load_policy("stopped")
    assert action("stopped", step="latest") == action("stopped", step=20) == action("run", step=20) != action("run")
    assert action("run") == action("run", step="latest") == action("run", step=40)
    assert cli("predict", "run", "rows.csv", "--step=20").out == cli("predict", "stopped", "rows.csv", "--step=20").out
    assert "[20, 40]" in refused("predict", "run", "rows.csv", "--step=30")


@pytest.mark.slow
def test_training_on_starts_from_the_named_step():
    for run in ("run", "stopped"):
        assert cli(*USES["train"](run), "--step=20", f"--out={run}-20").status == 0
    assert cli(*USES["train"]("run")).status == 0
    assert action("run-20") == action("stopped-20") != action("further")
    assert "other settings" in refused(*USES["train"]("run"), "--step=20")


def test_evaluate_gives_the_step_that_it_scored():
    for run, facts in {"stopped": ("stopped", 20), "run": ("finished", 40)}.items():
        members = cli("evaluate", run, "--json").json["members"]
        assert [(member["status"], member["step"]) for member in members] == [facts] * 2


@pytest.mark.slow
def test_a_sweep_that_is_ranked_by_an_estimate_stands_for_no_run():
    for file in Path("sweep").rglob("*.json*"):
        file.write_text(file.read_text().replace("eval/return_mean", "eval/fqe"))
    cli("report", "sweep", "--eval.n_eval_episodes=0")
    status = cli("status", "sweep", "--json").json
    assert (status["best"], status["best_by_dataset"]) == (None, {})
    for use in USES.values():
        assert "off-policy estimate" in refused(*use("sweep"))
    with pytest.raises(rlx.UserError, match="off-policy estimate"):
        rlx.load_policy("sweep")
    assert cli(*USES["predict"](status["runs"][0]["run_dir"])).status == 0


@pytest.mark.slow
def test_a_sweep_stands_for_the_run_that_its_report_chose():
    runs = sorted(Path("sweep/runs").iterdir())
    fresh = {run: cli("evaluate", run, "--json", "--eval.seed=1", "--eval.n_eval_episodes=30").json for run in runs}
    lucky, sound = sorted(runs, key=lambda run: sum(member["value"] for member in fresh[run]["members"]))
    for file in lucky.glob("seed-*/manifest.json"):
        manifest = json.loads(file.read_text())
        manifest["metrics"]["eval/return_mean"] = 0.0
        file.write_text(json.dumps(manifest))
    assert action("sweep") == action(lucky) != action(sound)

    assert cli("report", "sweep", "--json").json["datasets"][0]["best"] == sound.name
    assert action("sweep") == action(sound)
    assert cli("status", "sweep", "--json").json["best"]["id"] == rlx.load_results("sweep").run[0] == sound.name

    for what_if in ("--eval.n_eval_episodes=0", "--env.external.task.gravity=20"):
        assert cli("report", "sweep", what_if).status == 0
        assert action("sweep") == action(sound)

    spec = json.loads(Path("sweep/sweep.json").read_text())["spec"]
    space = {key: {way["kind"]: way["values"]} for key, way in spec["space"].items()}
    Path("stored.json").write_text(json.dumps({**spec, "space": space}))
    assert cli("sweep", "stored.json", "--out=sweep", "--json").json["best"]["id"] == sound.name
