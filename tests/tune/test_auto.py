"""`rlx auto` and `rlx.sweep`, on real Ray and MLflow."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rlx
from benchmarks.harness.commands import cli, finish, flags, refused, shell, spawn
from benchmarks.harness.processes import wait_for
from benchmarks.harness.runs import auto_here, saved_steps
from benchmarks.harness.tracked import children
from rlx.core.storage import open_folder
from rlx.tune.auto import plan_sweep
from rlx.tune.ladders import BUDGETS
from rlx.tune.plan import Planner
from tests.support.heater import HYBRID, KEYS, heater_log, run_heater
from tests.support.pages import Page

LESS = {"train.total_train_steps": 100, **HYBRID, "model.svg.hyper_params": {"horizon": 8, "clone_steps": 100}}
LIMIT = {"data.limits": {"TI1.PV": [None, 66]}}


def planned(data, keys, effort="quick"):
    keys = {**keys, "data.path": data}
    return Planner(plan_sweep(rlx.load_dataset(data, keys), keys, effort, open_folder("out"))).runs()


@pytest.mark.parametrize(
    "effort", ["quick", *(pytest.param(name, marks=pytest.mark.slow) for name in ("normal", "thorough"))]
)
def test_the_ladders_suit_the_log_and_the_effort(effort, cartpole):
    heater_log(20).to_csv("log.csv", index=False)
    runs = planned("log.csv", {**KEYS, **LIMIT}, effort)
    steps = {run.config.model.model_name: run.config.train.total_train_steps for run in runs}
    budget = BUDGETS[effort]
    assert steps == {"svg": budget.svg_updates, **dict.fromkeys(("iql", "td3_bc", "caps", "bc"), budget.updates)}
    assert {len(run.config.train.seeds) for run in runs} == {budget.seeds}
    assert {run.config.model.model_name for run in planned(cartpole, {}, effort)} == {"bc", "bcq", "cql"}


def test_the_users_keys_win():
    heater_log(20).to_csv("log.csv", index=False)
    runs = planned("log.csv", {**KEYS, "model.model_name": "svg", "train.total_train_steps": 7, "data.history": 3})
    found = {(run.config.model.model_name, run.config.train.total_train_steps, run.config.data.history) for run in runs}
    assert found == {("svg", 7, 3), ("bc", 7, 3)}


def test_a_log_with_no_rewards_is_refused():
    heater_log(60).drop(columns="reward").to_csv("log.csv", index=False)
    assert "Set data.reward or data.reward_fn" in refused("auto", "log.csv", *flags(KEYS), "--out=out")
    assert not Path("out").exists()


@pytest.mark.slow
def test_auto_is_interrupted_resumes_recommends_and_is_tracked():
    from mlflow import MlflowClient

    heater_log().to_csv("log.csv", index=False)
    words = ("auto", "log.csv", "--effort=quick", "--out=out", *flags({**KEYS, **LIMIT, **LESS}), "--json")
    process = spawn(*words)
    wait_for(lambda: any(saved_steps("out")), process=process)
    process.send_signal(signal.SIGINT)
    assert finish(process).status == 130
    assert "has no verdict yet" in refused("export", "out", "--format=onnx", "--out=policy.onnx")

    done = shell(*words)
    assert done.status == 0, done.err
    result = done.json
    assert (result["verdict"], len(result["candidates"])) == ("likely_better", 9)
    temperatures = run_heater(rlx.load_policy("out"))[0, 10:]
    assert temperatures.mean() > 61 and (temperatures > 66).mean() <= result["baseline"]["cost_rate"]
    assert "is likely better than the logged controller" in Page(Path(result["report"]).read_text()).text

    client = MlflowClient(result["mlflow"]["tracking_uri"])
    tags = client.get_run(result["mlflow"]["parent_run_id"]).data.tags
    assert (tags["rlx.verdict"], tags["rlx.recommended"]) == ("likely_better", result["recommended"]["name"])
    assert len(children(client, result["mlflow"])) == 9
    again = cli(*words)
    assert again.json["candidates"] == result["candidates"] and "Replaying" not in again.err
    assert cli("report", "out", "--json").json["verdict"]["recommended"] == result["recommended"]
    assert cli("status", "out").status == 0


@pytest.mark.slow
def test_auto_takes_a_data_frame_and_a_function():
    keys = {**KEYS, **LESS, "data.reward_fn": lambda next_s: -next_s[:, 0], "tracking.enabled": False}
    result = auto_here(heater_log(), {**keys, "model.model_name": "svg"}, "out")
    assert result.verdict == "likely_better"
    assert run_heater(rlx.load_policy("out"))[0, 10:].mean() < 57


@pytest.mark.slow
def test_a_sweep_from_python_takes_a_dict_and_a_data_frame_and_is_judged():
    script = """
import json, os, rlx
from tests.support.heater import KEYS, heater_log
from tests.support.judged import JUDGE
config = {"data.path": heater_log(), "data.reward_fn": lambda next_s: next_s[:, 0], **KEYS, "tracking.enabled": False}
config |= {"model.model_name": "iql", "hp.hidden_sizes": [16], "hp.learning_rate": 0.01, "eval.ope.fqe.train_steps": 50}
spec = {"config": config, "space": {"hp.expectile": {"grid": [0.7, 0.9]}}, "metric": "eval/fqe"}
sweep = rlx.sweep(spec, {"train.total_train_steps": 400}, out="out")
verdict = rlx.judge("out", JUDGE)
value = rlx.evaluate(sweep.runs[0].run_dir, method="fqe").members[0].value
statuses = [run.status for run in sweep.runs]
assert not [name for name in os.environ if name.startswith("TUNE_DISABLE")], "a later Tuner would keep no logs"
print(json.dumps([statuses, sweep.best, len(verdict.candidates), value == sweep.runs[0].score]))
"""
    script = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n{script}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [["finished"] * 2, None, 2, True]
    assert "The sweep's own ranking" in Path(cli("report", "out", "--json").json["path"]).read_text()
