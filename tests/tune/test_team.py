"""A team's week: a paper's sweep as a Ray job on two nodes, with an MLflow server."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli
from benchmarks.harness.processes import free_port, mlflow_server, service, wait_for
from benchmarks.harness.samples import pendulum_arrays, write_hdf5, write_sweep

GATE = """
import os, pathlib, time
from critic_weighted_cloning import CriticWeightedCloning

def between_updates(self, step):
    gate = pathlib.Path({gate!r})
    if step == 30 and gate.exists() and "RAY_RAYLET_PID" in os.environ:
        gate.write_text("waiting")
        time.sleep(600)

CriticWeightedCloning.between_updates = between_updates
"""
"""Holds the user's algorithm in mid-run while the gate's file exists, so that the job is stopped with work to do."""


@pytest.mark.slow
def test_a_sweep_is_stopped_resumed_and_grown_as_a_job_and_read_when_the_cluster_is_gone(
    pendulum, tmp_path, monkeypatch
):
    from mlflow import MlflowClient

    Path("project").mkdir()
    shutil.copy(ROOT / "examples/critic_weighted_cloning.py", "project")
    (gate := tmp_path / "gate").touch()
    Path("project/gated.py").write_text(GATE.format(gate=str(gate)))
    port, dashboard, tracking = free_port(), free_port(), free_port()
    uri, out = f"http://127.0.0.1:{tracking}", tmp_path / "the results"
    config = {
        "imports": ["gated.py"], "train.seeds": [0, 1, 2], "train.eval_freq": 20, "train.save_freq": 20,
        "env.external.env_name": "Pendulum-v1", "eval.n_eval_episodes": 1, "eval.max_episode_steps": 20,
        "tracking.enabled": True, "tracking.uri": uri,
    }  # fmt: skip
    datasets = [str(pendulum), str(write_hdf5(tmp_path / "few.hdf5", **pendulum_arrays(3)))]
    names = ["bc", "iql", "cwc"]
    write_sweep("project/s.yaml", config, space={"model.model_name": {"grid": names}, "data.path": {"grid": datasets}})

    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    subprocess.run(["ray", "get-auth-token", "--generate"], check=True, capture_output=True)
    node = ["ray", "start", "--block", "--num-cpus=1", "--object-store-memory=80000000"]
    head = [*node, "--head", f"--port={port}", f"--dashboard-port={dashboard}", f"--temp-dir={Path.home()}/job"]
    agent = free_port()
    worker = [
        *node,
        "--node-ip-address=127.0.0.1",
        f"--temp-dir={Path.home()}/other",
        f"--address=127.0.0.1:{port}",
        f"--dashboard-agent-listen-port={agent}",
    ]
    submit = [ROOT / "cluster/submit.sh", "s.yaml", out]
    options = {
        "cwd": "project",
        "env": {**os.environ, "PYTHONUNBUFFERED": "1", "RAY_ADDRESS": f"http://127.0.0.1:{dashboard}"},
        "text": True,
    }

    def statuses():
        runs = client.search_runs([client.get_experiment_by_name("rlx").experiment_id])
        return {run.info.run_name: run.info.status for run in runs}

    with mlflow_server(tmp_path, tracking):
        client = MlflowClient(uri)
        with (
            service(head, dashboard),
            service(worker, agent, env={**os.environ, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}),
        ):
            first = subprocess.Popen(
                submit, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True, **options
            )
            wait_for(lambda: gate.read_text() and client.get_experiment_by_name("rlx"), process=first)
            job = re.search(r"raysubmit_\w+", next(line for line in first.stdout if "raysubmit_" in line))[0]
            subprocess.run(["ray", "job", "stop", job], check=True, capture_output=True, **options)
            first.communicate()
            wait_for(lambda: statuses().get("s") == "KILLED")
            stopped, table = statuses(), rlx.load_results(out)
            assert {"FINISHED", "KILLED"} == set(stopped.values())
            seeds_done = [name for name, status in stopped.items() if status == "FINISHED" and name.startswith("seed ")]
            assert len(seeds_done) == sum(table.status == "finished")

            gate.unlink()
            for more in ([], ["--train.seeds=[0,1,2,3,4]"]):
                written = {file: file.stat().st_mtime_ns for file in out.glob("runs/*/seed-*/*")}
                done = subprocess.run([*submit, *more], capture_output=True, timeout=900, **options)
                assert done.returncode == 0, done.stdout + done.stderr
            assert written == {file: file.stat().st_mtime_ns for file in written}
            for home in ("job", "other"):  # both nodes have held trials
                assert any(
                    "SweepTrial" in log.read_text() for log in Path.home().glob(f"{home}/session_2*/logs/worker*")
                )

        shutil.rmtree("project")
        cells = cli("report", out, "--table=csv", "--json").json["cells"]
        assert sorted((cell["dataset"], cell["setting"], cell["seeds"]) for cell in cells) == sorted(
            (Path(dataset).name, name, 5) for dataset in datasets for name in names
        )
        curves = rlx.load_curves(out)
        assert len(curves[curves.metric == "eval/return_mean"]) == 6 * 5 * 2

        assert list(statuses().values()) == ["FINISHED"] * (1 + 6 + 30)
        runs = {
            run.info.run_name: run for run in client.search_runs([client.get_experiment_by_name("rlx").experiment_id])
        }
        mine = runs["cwc on few.hdf5"]
        mean = next(cell["mean"] for cell in cells if (cell["dataset"], cell["setting"]) == ("few.hdf5", names[2]))
        assert mine.data.metrics["eval/return_mean"] == pytest.approx(mean)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        tracked = rlx.load_policy(f"runs:/{runs['seed 4 of cwc on few.hdf5'].info.run_id}/policy")
        assert tracked.act([1, 0, 0]) == rlx.load_policy(mine.data.tags["rlx.run_dir"], 4).act([1, 0, 0])
