"""Nothing that dies may lose work, change a result, or leave MLflow in a mess."""

import contextlib
import io
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

import rlx
from benchmarks.harness.commands import cli, finish, flags, refused, shell, spawn
from benchmarks.harness.processes import end_group, free_port, service, wait_for
from benchmarks.harness.runs import saved_steps, weights
from benchmarks.harness.samples import SMALL, write_sweep
from benchmarks.harness.tracked import mlflow_faults
from benchmarks.harness.two_nodes import Nodes
from rlx.core.storage import open_folder
from tests.support.stores import FAULTS, GcsServer, Network


def assert_as_undisturbed(result, config):
    for run in result["runs"]:
        alone = rlx.train(
            None, None, {**SMALL, **config, **run["params"], "tracking.enabled": False, "train.save_freq": 10**6}
        )
        assert weights(run["run_dir"]) == weights(alone.run_dir)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with contextlib.closing(Nodes(tmp_path_factory.mktemp("nodes"))) as cluster:
        yield cluster


@pytest.fixture
def config(pendulum):
    return {
        "model.model_name": "td3_bc",
        "data.path": str(pendulum),
        "train.seeds": [0, 1],
        "train.total_train_steps": 3000,
        "train.save_freq": 100,
        "train.summary_freq": 100,
    }


def sweep_file(config, alphas, **rest):
    return write_sweep(
        "s.yaml", config, space={"hp.alpha": {"grid": alphas}}, metric="train/critic_loss", mode="min", **rest
    )


@pytest.mark.slow
def test_two_nodes_outlive_an_actor_a_node_and_the_driver(nodes, config):
    # Each node declares a GPU that is not there, so the half that a trial reserves only has to be scheduled.
    config["train.device"] = "cpu"
    file = sweep_file(
        {**config, "tracking.enabled": True, "tracking.uri": "store/m.db"}, [1, 2, 3], resources={"gpu": 0.5}
    )
    command = ["sweep", file, "--out", "out", "--json"]
    driver = spawn(*command, env=nodes.driver_env)
    try:
        wait_for(lambda: sum(step > 0 for step in saved_steps("out")) >= 4, process=driver)
        assert [len(list(home.glob("cache/*/tables/*"))) for home in nodes.homes] == [1, 1]
        assert "Another rlx process" in refused(*command)
        status = cli("status", "out", "--json").json
        assert (status["active"], len(status["runs"])) == (True, 3)

        wait_for(lambda: nodes.actors(nodes.head), process=driver)[0].kill()
        nodes.kill_worker()
        before = sum(saved_steps("out"))
        wait_for(lambda: sum(saved_steps("out")) > before + 400, process=driver)
    finally:
        end_group(driver)
    assert "starts again from step" in driver.stderr.read()
    assert "stopped" in {run["status"] for run in cli("status", "out", "--json").json["runs"]}

    done = shell(*command, env=nodes.driver_env)
    assert done.status == 0, done.err
    assert_as_undisturbed(done.json, config)
    assert mlflow_faults(done.json) == []
    assert [str(path) for path in Path().rglob("*.db")] == ["store/m.db"]


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU that the nodes declare is there")
def test_a_reserved_gpu_that_cannot_be_used_fails_the_trial(nodes, config):
    done = shell("sweep", sweep_file(config, [1], resources={"gpu": 0.5}), env=nodes.driver_env)
    assert (done.status, "reserved a GPU" in done.out) == (1, True), done


@pytest.mark.slow
def test_a_dataset_that_workers_cannot_see_is_named(nodes, config):
    assert shell("collect", "Pendulum-v1", "--episodes=2", "--out=only/here-v0", env=nodes.driver_env).status == 0
    done = shell("sweep", sweep_file({**config, "data.path": "only/here-v0"}, [1]), env=nodes.driver_env)
    assert done.status == 1
    assert "cannot see the dataset" in done.out
    assert "Traceback" not in done.out + done.err


@pytest.mark.slow
def test_a_sweep_on_s3_stops_on_ctrl_c_and_resumes_past_a_dead_writers_lock_and_an_outage(
    config, pendulum, monkeypatch
):
    import boto3

    port = free_port()

    keys = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
    for name, value in keys.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    with service([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port), Network(port) as network:
        monkeypatch.setenv("AWS_ENDPOINT_URL", network.url)
        s3 = boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        s3.create_bucket(Bucket="results")
        s3.upload_file(str(pendulum), "results", "data/log.hdf5")
        on_s3 = {**config, "data.path": "s3://results/data/log.hdf5", "tracking.enabled": True, "train.save_freq": 1500}
        on_s3["train.total_train_steps"] = config["train.total_train_steps"] = 4000
        command = ["sweep", sweep_file(on_s3, [1, 2], members_per_trial=2), "--out", "s3://results/night", "--json"]
        assert "NoSuchBucket" in refused(*command, "--out", "s3://no-bucket/night")
        assert "no dataset at s3://results/data/log" in refused(*command, "--data.path=s3://results/data/log")

        def stored(kind):
            return [item["Key"] for item in s3.list_objects_v2(Bucket="results")["Contents"] if kind in item["Key"]]

        driver = spawn(*command)
        wait_for(lambda: stored(".lock"), process=driver)
        assert "Another rlx process" in refused(*command)
        wait_for(lambda: stored("metrics.jsonl"), process=driver)
        os.killpg(driver.pid, signal.SIGINT)
        stopped = finish(driver)
        assert stopped.status == 130, stopped.err
        begun = [run for run in stopped.json["runs"] if 0 < run["steps"] < 4000]
        assert begun
        assert all(stored(f"{run['id']}/seed-1/step-{run['steps']:09}") for run in begun)

        s3.put_object(Bucket="results", Key="night/.lock", Body=b"a writer that was killed")
        before, driver = stored("step-"), spawn(*command)
        wait_for(lambda: stored("step-") != before, process=driver)
        network.fail(FAULTS, seconds=3)
        done = finish(driver)
        assert done.status == 0, done.err
        assert "starts again" not in done.err
        assert_as_undisturbed(done.json, config)
        assert mlflow_faults(done.json) == []
        assert rlx.load_policy("s3://results/night").act([1, 0, 0]).shape == (1,)
        assert stored("tensorboard/")
    assert not Path("s3:").exists()


@pytest.mark.slow
def test_a_sweep_on_gcs_outlives_an_outage_and_feeds_tunes_callbacks(config, pendulum, monkeypatch):
    from ray import tune
    from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback

    class Watcher(tune.Callback):
        outage = None

        def on_trial_start(self, **_):  # the worker has yet to ask the store for anything
            if not self.outage:
                self.outage = threading.Thread(target=network.fail, args=(FAULTS, 1.5))
                self.outage.start()

        def on_experiment_end(self, trials, **_):
            self.trials = trials

    config |= {"train.total_train_steps": 100, "eval.n_eval_episodes": 1, "env.external.env_name": "Pendulum-v1"}
    watcher, loggers = Watcher(), [CSVLoggerCallback(), JsonLoggerCallback(), TBXLoggerCallback()]
    with GcsServer("results") as server, Network(server.port) as network:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", network.url)
        open_folder("gs://results/data").write("log.hdf5", pendulum.read_bytes())
        file = sweep_file({**config, "data.path": "gs://results/data/log.hdf5"}, [1])
        sweep = rlx.sweep(file, out="gs://results/night", callbacks=[watcher, *loggers])
        assert_as_undisturbed({"runs": [{"params": run.params, "run_dir": run.run_dir} for run in sweep.runs]}, config)
        assert "night/.lock" not in server.objects

        for trial, run in zip(watcher.trials, sweep.runs, strict=True):
            assert trial.config == {"run": run.id, "seeds": [0, 1], **run.params}
            assert (trial.last_result["step"], trial.run_metadata.metric_analysis) == (100, {})
            assert trial.last_result["train/critic_loss"] == pytest.approx(run.score)
            logs = open_folder(f"gs://results/night/tune-logs/{trial}")
            assert json.loads(logs.read("params.json")) == trial.config
            assert pd.read_csv(io.BytesIO(logs.read("progress.csv")))["eval/return_mean"].iloc[-1] < 0
            assert any(name.startswith("events.out") for name in logs.names())


@pytest.mark.slow
def test_without_an_autoscaler_a_sweep_waits_and_says_for_what(nodes, config, monkeypatch, caplog):
    from ray import tune

    class Impatient(tune.Callback):
        def on_step_end(self, iteration, **_):
            if "Waiting" in caplog.text or iteration > 100:
                raise TimeoutError("the callback's own")

    monkeypatch.setenv("RAY_ADDRESS", nodes.driver_env["RAY_ADDRESS"])
    caplog.set_level(logging.INFO, "rlx")
    with pytest.raises(TimeoutError, match="the callback's own"):
        rlx.sweep(sweep_file(config, [1], resources={"cpu": 2, "gpu": 1}), callbacks=[Impatient()])
    assert "needs 2 CPU and 1 GPU on one node. The cluster has 2 nodes, the largest with 1 CPU and 1 GPU" in caplog.text


@pytest.mark.slow
def test_a_sweep_that_the_autoscaler_calls_infeasible_is_refused(config, monkeypatch):
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("AUTOSCALER_UPDATE_INTERVAL_S", "1")
    monkeypatch.setattr("rlx.tune.capacity._VERDICT_SECONDS", 0)
    head = {"num_cpus": 1, "include_dashboard": False, "object_store_memory": 80 * 2**20}
    cluster = Cluster(True, head_node_args={**head, "_system_config": {"enable_autoscaler_v2": True}})
    try:
        monkeypatch.setenv("RAY_ADDRESS", cluster.address)
        message = refused("sweep", sweep_file(config, [1]), "--resources.cpu=64")
    finally:
        cluster.shutdown()
    assert "needs 64 CPU on one node" in message and "autoscaler can add no node" in message


def test_what_is_no_tune_callback_is_refused(config):
    with pytest.raises(ValueError, match=r"ray\.tune\.Callback objects"):
        rlx.sweep(sweep_file(config, [1]), out="out", callbacks=[print])
    assert not Path("out").exists()


@pytest.fixture
def disk():
    """A file system of 1 MB."""
    path = Path("disk").absolute()
    path.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", path]).returncode:
        pytest.skip("a small file system cannot be mounted")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def test_a_full_disk_gives_a_clear_error_and_keeps_the_last_checkpoint(pendulum, disk):
    # A checkpoint takes 400 kB, so the disk holds two, and not the third that is written before the first goes.
    settings = {**SMALL, "hp.hidden_sizes": [180, 180], "train.save_freq": 10}
    full = cli("train", "bc", pendulum, "--out", "disk/run", *flags(settings))
    assert (full.status, full.err.count("error: ")) == (1, 1)
    assert "No space left on device" in full.err
    assert not list(disk.rglob("*.partial"))
    assert rlx.load_policy("disk/run", step="latest").act([1, 0, 0]).shape == (1,)

    subprocess.run(["mount", "-o", "remount,size=4m", disk], check=True)
    assert "from step 20" in cli("train", "bc", pendulum, "--out", "disk/run", *flags(settings)).err
    assert weights("disk/run") == weights(rlx.train("bc", pendulum, settings).run_dir)


@pytest.mark.slow
def test_a_sweep_says_so_when_even_its_driver_cannot_write(nodes, config, disk):
    driver = spawn(
        "sweep", sweep_file({**config, "train.total_train_steps": 10**7}, [1]), "--out=disk/out", env=nodes.driver_env
    )
    wait_for(lambda: all(saved_steps("disk/out") or [0]), process=driver)
    with (disk / "filler").open("wb", buffering=0) as filler:
        while driver.poll() is None:  # it takes each page that a checkpoint frees
            with contextlib.suppress(OSError):
                filler.write(bytes(2**20))
            time.sleep(0.005)
    done = finish(driver)
    assert done.status == 1
    assert "No space left on device" in done.err + done.out
    assert "Traceback" not in done.err
    assert rlx.load_policy(next(disk.glob("out/runs/*")), step="latest").act([1, 0, 0]).shape == (1,)
