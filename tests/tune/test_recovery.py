"""Nothing that dies may lose work, change a result, or leave MLflow in a mess."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import rlx
from benchmarks.harness.commands import cli, finish, flags, refused, shell, spawn
from benchmarks.harness.processes import end_group, free_port, service, wait_for
from benchmarks.harness.runs import saved_steps, weights
from benchmarks.harness.samples import SMALL, write_sweep
from benchmarks.harness.tracked import mlflow_faults
from benchmarks.harness.two_nodes import Nodes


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
def test_a_sweep_on_s3_stops_on_ctrl_c_and_resumes_past_a_dead_writers_lock(config, pendulum, monkeypatch):
    import boto3

    port = free_port()
    keys = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
    for name, value in {**keys, "ENDPOINT_URL": f"http://127.0.0.1:{port}"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    with service([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port):
        s3 = boto3.client("s3")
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
        done = shell(*command)
        assert done.status == 0, done.err
        assert_as_undisturbed(done.json, config)
        assert mlflow_faults(done.json) == []
        assert rlx.load_policy("s3://results/night").act([1, 0, 0]).shape == (1,)
        assert stored("tensorboard/")
    assert not Path("s3:").exists()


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
