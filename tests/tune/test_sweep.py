"""Sweeps on real Ray, into real MLflow."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, refused, shell
from benchmarks.harness.runs import weights
from benchmarks.harness.samples import SMALL, write_sweep
from benchmarks.harness.tracked import children
from rlx.tune.sizing import members_for
from tests.support.settings import PROBES, SMALL_PHASES


@pytest.fixture
def base(pendulum):
    return {
        "model.model_name": "iql",
        "data.path": str(pendulum),
        "train.seeds": [0, 1],
        "env.external.env_name": "Pendulum-v1",
        "eval.n_eval_episodes": 2,
    }


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ({"space": {"hp.expectil": {"grid": [0.7]}}}, "Did you mean hp.expectile?"),
        ({"space": {"hp.expectile": {"uniform": [0.5, 1.001]}}}, "out of range"),
        (
            {"space": {"model.model_name": {"grid": ["iql", "bc"]}, "hp.expectile": {"grid": [0.7]}}},
            "model.NAME.hyper_params.expectile",
        ),
        ({"space": {"model.td3_bc.hyper_params.alpha": {"grid": [1, 2]}}}, "no setting of this sweep"),
        ({"space": {"data.path": {"grid": ["nothing.hdf5"]}}}, "no dataset at"),
        ({"space": {"env.external.env_name": {"grid": [None]}}}, "rollouts are off"),
        ({"scheduler": "asha", "members_per_trial": 1}, "all its seeds, in each trial"),
        ({"scheduler": {"type": "asha", "grace_perod": 5}}, "Did you mean scheduler.grace_period?"),
        ({"scheduler": {"type": "asha", "grace_period": 40}}, "would stop nothing"),
        ({"scheduler": "pbt", "samples": 4, "space": {"train.batch_size": {"choice": [8, 16]}}}, "per-member scalars"),
        ({"scheduler": "pbt"}, "at least 2 samples"),
        ({"search": "optuna"}, "not a grid"),
        ({"search": "grid"}, "must be one of random, optuna"),
        ({"scheduler": {"name": "asha"}}, "has options but no type"),
        ({"scheduler": {"asha": {"grace_period": 5}}}, "has options but no type"),
        ({"space": {"train.device": {"grid": ["cuda"]}}}, "resources.gpu is 0"),
        ({"space": {"train.cuda_graphs": {"grid": [True]}}}, "needs a GPU"),
        ({"metric": "eval/return_mena"}, "Did you mean eval/return_mean?"),
    ],
)
def test_a_mistake_is_refused_before_ray_starts(base, rest, message):
    assert message in refused("sweep", write_sweep("s.yaml", base, **rest))
    assert not Path("runs").exists()


@pytest.mark.parametrize(("size", "sizes"), [(None, [2] * 6), (1, [1] * 12), (4, [4, 2, 4, 2]), (12, [6, 6])])
def test_a_dry_run_shows_how_members_are_cut_into_trials_and_writes_nothing(base, size, sizes):
    space = {"hp.expectile": {"grid": [0.6, 0.7, 0.9]}, "train.batch_size": {"grid": [8, 16]}}
    plan = cli("sweep", write_sweep("s.yaml", base, space=space, members_per_trial=size), "--dry-run", "--json").json
    assert (len(plan["runs"]), [len(trial["members"]) for trial in plan["trials"]]) == (6, sizes)
    assert plan["estimate"]["seconds"] > 0
    assert plan["estimate"]["memory_bytes"] > plan["estimate"]["dataset_bytes"] > 0
    assert 1 <= plan["estimate"]["members_per_trial"] <= 6
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("slots", "free", "members"), [(2, 1e9, 20), (16, 1e9, 3), (2, 4e3, 8), (2, 1e3, 2), (2, -1, 1)]
)
def test_members_are_suggested_to_fill_every_slot_within_half_its_memory(slots, free, members):
    assert members_for(40, 4, slots=slots, free_bytes=free, member_bytes=100) == members


@pytest.mark.slow
def test_a_sweep_ranks_tracks_resumes_and_grows(base, pendulum):
    from mlflow import MlflowClient

    config = {**base, "tracking.enabled": True, "train.summary_freq": 10, "train.eval_freq": 20}
    space = {"hp.expectile": {"grid": [0.7, 0.9]}, "hp.learning_rate": {"loguniform": [1e-3, 1e-2]}}
    command = ["sweep", write_sweep("s.yaml", config, space=space), "--out", "my results"]
    first = shell(*command, "--json").json
    scores = [run["score"] for run in first["runs"]]
    assert scores == sorted(scores, reverse=True)
    assert first["best"] == first["runs"][0]
    assert scores[0] == pytest.approx(np.mean([member["return_mean"] for member in first["best"]["members"]]))

    rlx.train("iql", pendulum, {**SMALL, **base, **first["best"]["params"]}, out="alone")
    assert weights("my results") == weights("alone")
    assert "hp.critics was 2, and is now 3" in refused(*command, "--hp.critics=3")

    grown = shell(*command, "--samples=2", "--members_per_trial=4")
    assert (grown.status, "1 trial ready" in grown.err) == (0, True)
    assert "mlflow ui --backend-store-uri" in grown.out.splitlines()[-1]
    table = rlx.load_results("my results")
    assert (len(table), table.run.nunique(), set(table.status)) == (8, 4, {"finished"})
    assert set(scores) < set(table.score)

    client = MlflowClient(first["mlflow"]["tracking_uri"])
    tracked = {run.data.tags["rlx.run"]: run for run in children(client, first["mlflow"])}
    assert set(tracked) == set(table.run)
    assert {run.info.status for run in client.search_runs([first["mlflow"]["experiment_id"]])} == {"FINISHED"}
    best = tracked[first["best"]["id"]]
    assert float(best.data.params["hp.expectile"]) == first["best"]["params"]["hp.expectile"]
    assert len(best.data.params["data.fingerprint"]) == 32
    assert best.data.metrics["eval/return_mean"] == pytest.approx(scores[0])
    assert [m.step for m in client.get_metric_history(best.info.run_id, "seed_1/train/critic_loss")] == [10, 20, 30, 40]
    assert weights(client.download_artifacts(best.info.run_id, "policy", ".")) == weights("alone")


@pytest.mark.slow
def test_trials_hold_the_rllib_algorithms_and_a_failed_one_costs_only_itself(base, tmp_path):
    (tmp_path / "notes").mkdir()
    config = {**base, "imports": PROBES, "hp.notes": str(tmp_path / "notes")}
    space = {
        "model.model_name": {"grid": ["probe", "other_probe"]},
        "model.probe.hyper_params.fail": {"grid": [False, True]},
        "model.other_probe.hyper_params.learning_rate": {"grid": [1e-3, 1e-2, 3e38]},
    }
    config |= {**SMALL_PHASES, "model.train_schedule": ["d", "agent"], "env.learned.train_steps": 8}
    done = shell("sweep", write_sweep("s.yaml", config, space=space, retries=1), "--json")
    assert done.status == 1
    assert done.err.count("warning: The dynamics were still improving") == 1  # said in every trial
    assert done.err.count("starts again") == 1
    assert "Traceback" not in done.err
    assert [run["status"] for run in done.json["runs"]] == ["finished"] * 3 + ["failed", "diverged"]
    assert "told to fail" in done.json["runs"][3]["members"][0]["reason"]

    assert not list(Path(done.json["runs"][3]["run_dir"]).glob("*/*.safetensors"))  # none from half an update

    notes = [json.loads(path.read_text()) for path in (tmp_path / "notes").iterdir()]
    assert len({tuple(note["members"]) for note in notes}) == 5
    for note in notes:
        assert note["registered"]
        assert Path(note["members"][0]).parent.name.startswith(note["name"].removeprefix("rlx."))


@pytest.mark.slow
def test_the_example_algorithm_is_swept_with_no_change_to_rlx():
    shutil.copytree(ROOT / "examples", "examples")
    assert cli("collect", "Pendulum-v1", "--out", "data/pendulum", "--episodes=3").status == 0
    small = ["--train.total_train_steps=30", "--eval.n_eval_episodes=1", "--tracking.enabled=false"]
    result = shell("sweep", "examples/critic_weighted_cloning.yaml", *small, "--json").json
    assert [run["status"] for run in result["runs"]] == ["finished"] * 3
    assert len({run["score"] for run in result["runs"]}) == 3
    again = shell("evaluate", result["best"]["run_dir"], "--json", cwd=Path.home()).json
    assert [m["value"] for m in again["members"]] == pytest.approx(
        [m["return_mean"] for m in result["best"]["members"]]
    )


WITNESS = """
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
"""
"""Notes which process trains each phase. None goes on until a second has begun, so they must overlap."""


@pytest.mark.slow
def test_trials_share_the_phases_out_and_a_sweep_of_estimates_stands_for_no_run(pendulum):
    Path("witness.py").write_text(WITNESS)
    config = {
        **SMALL_PHASES,
        "data.path": pendulum,
        "model.train_schedule": ["vae_s", "agent"],
        "imports": ["witness.py"],
    }
    space = {"model.model_name": {"grid": ["bc", "td3_bc"]}}
    file = write_sweep("sweep.yaml", config, space=space, metric="eval/mb_ope", resources={"cpu": 0.5})
    watched = {**os.environ, "PHASE_NOTES": str(Path("notes").absolute()), "RLX_CACHE": str(Path("cache").absolute())}
    result = shell("sweep", file, "--out=out", "--json", env=watched).json
    names, processes = zip(*map(str.split, Path("notes").read_text().splitlines()), strict=True)
    assert (sorted(names), len(set(processes))) == (["d_ope", "vae_s"], 2)
    assert ([run["status"] for run in result["runs"]], result["best"]) == (["finished"] * 2, None)
    assert "Run `rlx judge" in refused("export", "out", "--format=onnx", "--out=policy.onnx")
