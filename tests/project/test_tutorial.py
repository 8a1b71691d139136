"""docs/tutorial.md, run from its own code blocks, with less training."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, flags, shell
from benchmarks.harness.processes import free_port, service
from benchmarks.harness.tracked import children
from rlx.cli.arguments import parse_arguments
from rlx.cli.outcome import overrides
from rlx.config.sweep import read_sweep
from rlx.core.storage import open_folder
from rlx.runs.sweep_folder import SweepFolder, find_run
from rlx.tune.opening import open_sweep
from rlx.tune.plan import Planner

pytestmark = pytest.mark.slow

BLOCKS = re.findall(r"^```\w+\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL | re.MULTILINE)
MAKE, PLANT, INSPECT, SWEEP, CHOOSE, PREDICT, EXPORT, SERVE, ASK, TRY_OUT, PENICILLIN, TCLAB = BLOCKS
BUDGETS = ("train.total_train_steps", "eval.ope.fqe.train_steps", "train.phases.vae_s.train_steps")
LESS = flags({**dict.fromkeys(BUDGETS, 20), "train.seeds": [0, 1], "train.batch_size": 32})
OUT = "runs/tutorial"
SHOWN_RUN = CHOOSE.strip().removeprefix("run=")

WITNESS = '''
"""Notes which process trains each phase. None goes on until a second has begun, so they must overlap."""
import logging, os, pathlib, time

class Witness(logging.Handler):
    def emit(self, record):
        if ": training " in record.getMessage():
            notes, deadline = pathlib.Path(os.environ["PHASE_NOTES"]), time.monotonic() + 600
            with notes.open("a") as file:
                print(record.getMessage().split()[1].rstrip(":"), os.getpid(), file=file)
            while len(notes.read_text().splitlines()) < 2:
                assert time.monotonic() < deadline, "no other trial began a phase"
                time.sleep(0.05)

if "PHASE_NOTES" in os.environ:
    logging.getLogger("rlx").addHandler(Witness())
    logging.getLogger("rlx").setLevel(logging.INFO)
'''


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_example(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/plant", tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("RLX_CACHE", str(tmp_path / "cache"))


def commands(block, keys=""):
    """The words of each line, as bash expands them."""
    scripts = [f"{keys}\nprintf '%s\\0' {line}" for line in block.splitlines()]
    return [subprocess.check_output(["bash", "-euc", script], text=True).split("\0")[:-1] for script in scripts]


def succeeded(done):
    assert done.status == 0, done.err
    return done


def follow(words):
    """An rlx command, in this process. Gives all that it printed."""
    assert words[0] == "rlx"
    done = succeeded(cli(*words[1:]))
    return " ".join((done.out + done.err).split())


def run_script(block, monkeypatch):
    [(program, *arguments)] = commands(block)
    assert program == "python"
    monkeypatch.setattr(sys, "argv", arguments)
    runpy.run_path(arguments[0], run_name="__main__")


def chosen_run():
    """The folder of the page's choice. Less training gives it another id than the page shows."""
    [folder] = set(rlx.load_results(OUT).query("algorithm == 'td3_bc' and `hp.alpha` == 2.5")["run_dir"])
    return folder


def assert_agree(actions, *others):
    units = find_run(chosen_run()).record.problem.units
    reach = np.subtract(units.action_high, units.action_low)
    assert np.ptp(actions, axis=0).all()
    for other in others:
        assert np.shape(other) == actions.shape
        assert (np.abs(other - actions) <= 1e-5 * reach).all()


def predicted():
    table = pd.read_csv("actions.csv")
    assert (table.pop("distance") >= 0).all()
    return table[list(find_run(chosen_run()).record.problem.units.spaces.action_names)]


def test_from_the_plant_s_log_to_a_served_policy(monkeypatch, capsys):
    from mlflow import MlflowClient

    run_script(MAKE, monkeypatch)
    assert "180 episodes, 11,340 transitions" in follow(*commands(INSPECT, PLANT))

    Path("witness.py").write_text(WITNESS)
    sweep, report = commands(SWEEP, PLANT)
    watched = {**os.environ, "PHASE_NOTES": str(Path("notes").absolute())}
    halves = "--resources.cpu=0.5"  # two trials fit on any machine
    result = succeeded(shell(*sweep[1:], *LESS, halves, "--imports=[witness.py]", "--json", env=watched)).json
    names, processes = zip(*map(str.split, Path("notes").read_text().splitlines()), strict=True)
    assert (sorted(names), len(set(processes))) == (["d", "vae_s"], 2)

    tracked = children(MlflowClient(result["mlflow"]["tracking_uri"]), result["mlflow"])
    assert [run["status"] for run in result["runs"]] == ["finished"] * 4
    assert {run.info.run_name: run.data.metrics["eval/fqe"] for run in tracked} == pytest.approx(
        {run["id"]: run["score"] for run in result["runs"]}
    )
    assert all("eval/mb_ope" in run.data.metrics for run in tracked)

    assert result["best"] is None
    assert f"{result['runs'][0]['id']} has the top estimate" in follow(report)
    page = Path(OUT, "report.html").read_text()
    assert "What an estimate cannot tell" in page
    assert "So little data" not in page

    refused = cli("predict", OUT, "today.csv")
    assert (refused.status, "off-policy estimate" in " ".join(refused.err.split())) == (2, True)

    run = chosen_run()
    for words in commands(PREDICT + EXPORT, PLANT + CHOOSE.replace(SHOWN_RUN, run)):
        follow(words)
    assert pd.read_csv("actions.csv")["timestamp"].equals(pd.read_csv("today.csv")["timestamp"])
    port, asked = free_port(), {}
    with service(*commands(SERVE.replace("5000", str(port))), port):
        exec(ASK.replace("5000", str(port)).replace(SHOWN_RUN, run), asked)
    assert_agree(asked["actions"], asked["from_onnx"], asked["from_server"], predicted().to_numpy())

    run_script(TRY_OUT, monkeypatch)
    printed = capsys.readouterr().out
    assert all(name in printed for name in ("The operator", *(run["id"] for run in result["runs"])))


def train_here(words):
    """Train a sweep's runs in this process, so that its command finds them finished and needs no Ray."""
    arguments = parse_arguments(words[1:])
    spec = read_sweep(arguments.file, overrides(arguments))
    planner, sweep = Planner(spec), SweepFolder(open_folder(arguments.out))
    runs = planner.runs()
    open_sweep(sweep, spec, runs)
    for run in runs:
        loop, _ = run.job.resume([sweep.run(run.id).member(seed) for seed in run.config.train.seeds])
        loop.run()
        loop.close()


@pytest.mark.parametrize(
    ("name", "keys"), [("penicillin.csv", PENICILLIN), ("tclab-steps.csv", TCLAB)], ids=["penicillin", "tclab"]
)
def test_a_short_log_takes_the_same_steps_with_a_warning(shared_data, name, keys):
    import mlflow
    import onnxruntime

    Path(name).symlink_to(shared_data.absolute() / "csv" / name)
    inspect, sweep, report = commands(INSPECT + SWEEP, keys)
    sweep += [*LESS, "--model.td3_bc.hyper_params.alpha=2.5", "--tracking.enabled=false"]
    train_here(sweep)
    predict, *exports = commands(PREDICT + EXPORT, keys + CHOOSE.replace(SHOWN_RUN, chosen_run()))
    for words in (inspect, sweep, report, *exports):
        assert re.search("So little data .*supports no firm conclusion", follow(words)), words
    follow(predict)

    policy = rlx.load_policy(chosen_run())
    readings = pd.read_csv(name, skipinitialspace=True)[list(policy.spaces.observation_names)]
    (from_onnx,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": readings.to_numpy("float64")})
    from_mlflow = mlflow.pyfunc.load_model("policy-model").predict(readings)
    assert_agree(policy.act(readings), from_onnx, from_mlflow, predicted().to_numpy())
