"""docs/tutorial.md and the README's first run, from their own code blocks, with less training."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, flags, shell
from benchmarks.harness.processes import free_port, service

pytestmark = pytest.mark.slow


def blocks(page):
    return [
        code
        for _, code in re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    ]


MAKE, PLANT, INSPECT, AUTO, PREDICT, EXPORT, SERVE, ASK, PILOT, TRY_OUT, PENICILLIN, TCLAB = blocks("docs/tutorial.md")
LESS = flags({"train.total_train_steps": 150, "env.learned.train_steps": 1000, "model.svg.hyper_params.horizon": 12})


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_example(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/plant", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("RLX_CACHE", str(tmp_path / "cache"))


def commands(block, keys=""):
    """The words of each line, as bash expands them."""
    scripts = [f"{keys}\nprintf '%s\\0' {line}" for line in block.replace("\\\n", " ").splitlines()]
    return [subprocess.check_output(["bash", "-euc", script], text=True).split("\0")[:-1] for script in scripts]


def follow(words, run=cli):
    """An rlx command. Gives all that it printed."""
    assert words[0] == "rlx"
    done = run(*words[1:])
    assert done.status == 0, done.err
    return " ".join((done.out + done.err).split())


def script(block):
    [(program, *arguments)] = commands(block)
    assert program == "python"
    return subprocess.check_output([sys.executable, *arguments], text=True)


def test_from_the_plant_s_log_to_a_served_policy():
    script(MAKE)
    assert "180 episodes, 11,340 transitions" in follow(*commands(INSPECT, PLANT))
    [auto] = commands(AUTO, PLANT)
    assert "is likely better than the logged controller" in follow([*auto, *LESS], shell)
    for words in commands(PREDICT + EXPORT):
        follow(words)

    port, asked = free_port(), {}
    with service(*commands(SERVE.replace("5000", str(port))), port):
        exec(ASK.replace("5000", str(port)), asked)
    predicted = pd.read_csv("actions.csv")
    assert predicted.pop("timestamp").equals(pd.read_csv("today.csv")["timestamp"])
    assert np.ptp(asked["actions"], axis=0).all()
    for other in (asked["from_onnx"], asked["from_server"], predicted):
        np.testing.assert_allclose(other, asked["actions"], atol=1e-3)

    assert "Run one episode of each" in follow(*commands(PILOT))
    gains = re.findall(r"Over 1,000 days, .* gains (\S+)", script(TRY_OUT))
    assert float(gains[0]) > 50
    assert cli("pilot", "runs/tutorial", "--json").json["verdict"] != "running"


def test_the_readmes_first_run_is_the_tutorials():
    [first_run] = [block for block in blocks("README.md") if "rlx auto" in block]
    shown = [sorted(words) for words in commands(first_run.partition("\n")[2])]
    assert shown == [sorted(words) for words in commands(MAKE + AUTO + EXPORT.splitlines(True)[1] + SERVE, PLANT)]


@pytest.mark.parametrize(
    ("name", "keys"), [("penicillin.csv", PENICILLIN), ("tclab-steps.csv", TCLAB)], ids=["penicillin", "tclab"]
)
def test_a_short_log_keeps_the_baseline(shared_data, name, keys):
    Path(name).symlink_to(shared_data.absolute() / "csv" / name)
    inspect, auto = commands(INSPECT + AUTO, keys)
    assert "So little data" in follow(inspect)
    assert "Keep the logged controller. The log is too short to judge" in follow(auto)
