"""Every file in tune_configs/ is dry-run, on tiny datasets under the names that it gives."""

from pathlib import Path

import pytest

from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli

FILES = sorted((ROOT / "tune_configs").glob("*.yaml"))
TASKS = {"halfcheetah": "HalfCheetah-v5", "hopper": "Hopper-v5", "walker2d": "Walker2d-v5"}
PLANS = {  # runs, seeds of each, trials
    "quickstart": (3, 4, 3),
    "seeds": (1, 8, 2),
    "algorithms": (7, 4, 3),
    "asha": (18, 2, 18),
    "optuna": (16, 2, 16),
    "pbt": (8, 2, 8),
    "minari_mujoco": (27, 5, 27),
}


def stand_ins(file):
    """The environment of each dataset that the file's opening comment says to get."""
    if file.stem == "minari_mujoco":
        levels = ("simple", "medium", "expert")
        return {f"mujoco/{task}/{level}-v0": env for task, env in TASKS.items() for level in levels}
    (words,) = (line.split() for line in file.read_text().splitlines() if line.startswith("#   rlx collect "))
    return {words[words.index("--out") + 1]: words[3]}


def test_every_file_has_its_plan():
    assert {file.stem for file in FILES} == set(PLANS)


@pytest.mark.parametrize(
    "file",
    [pytest.param(file, id=file.stem, marks=[pytest.mark.slow] * (file.stem == "minari_mujoco")) for file in FILES],
)
def test_a_dry_run_plans_the_runs_and_trials(file, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    for seed, (name, env) in enumerate(stand_ins(file).items()):
        collected = cli("collect", env, "--episodes=2", f"--seed={seed}", "--out", name)
        assert collected.status == 0, collected.err
    assert f"#   rlx sweep tune_configs/{file.name}" in file.read_text()

    plan = cli("sweep", file, "--dry-run", "--out", "results", "--json").json
    runs, seeds, trials = PLANS[file.stem]
    assert [len(run["seeds"]) for run in plan["runs"]] == [seeds] * runs
    assert len(plan["trials"]) == trials
    members = [tuple(member) for trial in plan["trials"] for member in trial["members"]]
    assert sorted(members) == sorted((run["id"], seed) for run in plan["runs"] for seed in run["seeds"])
    assert plan["estimate"]["seconds"] > 0
    assert not Path("results").exists()
