"""MLflow, TensorBoard and wandb follow the run folder, and never hold up training."""

import signal
import struct
from collections import Counter
from pathlib import Path

import pytest

import rlx
from benchmarks.harness.commands import cli, finish, flags, spawn
from benchmarks.harness.processes import free_port, mlflow_server, wait_for
from benchmarks.harness.runs import weights
from benchmarks.harness.samples import SMALL
from rlx.config.loading import build_config
from rlx.core.storage import open_folder
from rlx.tracking.target import choose_target

TRACKED = {**SMALL, "tracking.enabled": True, "train.summary_freq": 10}


def test_where_the_store_is(monkeypatch, tmp_path):
    def uri(out="out", **keys):
        return choose_target(build_config({"tracking": keys}), open_folder(out)).uri

    assert uri() == f"sqlite:///{tmp_path}/out/mlflow.db"
    assert uri(uri="sqlite:///my.db") == uri(uri="my.db") == f"sqlite:///{tmp_path}/my.db"
    assert uri("s3://bucket/out").startswith(f"sqlite:///{Path.home()}/.local/share/rlx/")
    with pytest.raises(rlx.UserError, match="http://localhost:5000"):
        uri(uri="localhost:5000")
    for managed in ("databricks", "databricks-uc", "arn:aws:sagemaker:eu-west-1:123456789012:mlflow-tracking-server/a"):
        assert uri(uri=managed) == managed
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    assert uri() == "http://127.0.0.1:1"


def test_a_password_is_not_stored(pendulum):
    rlx.train("bc", pendulum, {**SMALL, "tracking.uri": "http://me:secret@127.0.0.1:1"}, out="run")
    assert "http://me@127.0.0.1:1" in Path("run/run.json").read_text()


def tensorboard_steps(folder):
    from tensorboardX.proto.event_pb2 import Event

    steps = Counter()
    for file in Path(folder).glob("events.out.tfevents.*"):
        content = file.read_bytes()
        while content:  # a length, its checksum, the record, and that one's checksum
            (length,) = struct.unpack("<Q", content[:8])
            event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
            steps.update((value.tag, event.step) for value in event.summary.value)
    return steps


@pytest.mark.slow
def test_a_server_that_stops_halfway_gets_the_rest_from_rlx_sync(pendulum, tmp_path):
    from mlflow import MlflowClient

    port = free_port()
    uri, name = f"http://127.0.0.1:{port}", "it's mine"
    settings = {**TRACKED, "tracking.uri": uri, "tracking.experiment": name, "train.summary_freq": 200}
    settings.update({"train.total_train_steps": 10**8, "train.save_freq": 200})

    def tracked():
        experiment = client.get_experiment_by_name(name)
        return client.search_runs([experiment.experiment_id]) if experiment else []

    with mlflow_server(tmp_path, port):
        client, process = MlflowClient(uri), spawn("train", "bc", pendulum, "--out", "run", *flags(settings))
        wait_for(lambda: any(run.data.metrics for run in tracked()), process=process)
    stopped_at = rlx.load_results("run").steps[0]
    wait_for(lambda: rlx.load_results("run").steps[0] > stopped_at + 1000, process=process)
    process.send_signal(signal.SIGINT)
    assert "rlx sync" in finish(process).out
    assert cli("sync", "run").status == 1

    every = list(range(200, rlx.load_results("run").steps[0] + 1, 200))
    with mlflow_server(tmp_path, port):
        done = cli("sync", "run")
        (run,) = tracked()
        assert f"{uri}/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}" in done.out
        assert run.info.status == "KILLED"
        assert sorted(metric.step for metric in client.get_metric_history(run.info.run_id, "train/actor_loss")) == every
        assert weights(client.download_artifacts(run.info.run_id, "policy", ".")) == weights("run")
    tags = ("train/actor_loss", "seed_0/train/actor_loss")
    assert tensorboard_steps("run/tensorboard/run") == {(tag, step): 1 for tag in tags for step in every}
    assert not Path("run/mlflow.db").exists()


@pytest.mark.slow
def test_wandb_offline(pendulum):
    run = rlx.train("bc", pendulum, {**TRACKED, "train.wandb": {"project": "plant", "mode": "offline"}}, out="run")
    assert run.mlflow["error"] is None
    (record,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    content = record.read_bytes()
    assert b"plant" in content
    assert content.count(b"seed_0/train/actor_loss") >= 4
    assert repr(run.members[0].metrics["train/actor_loss"]).encode()[:12] in content


@pytest.mark.slow
def test_a_policy_that_cannot_be_uploaded_holds_up_nothing_else_and_is_sent_later(pendulum, tmp_path):
    from mlflow import MlflowClient

    Path("artifacts").write_text("a file, where a folder is needed")
    client = MlflowClient(uri := f"sqlite:///{tmp_path}/store.db")
    experiment = client.create_experiment("mine", (tmp_path / "artifacts").as_uri())
    result = rlx.train("bc", pendulum, {**TRACKED, "tracking.uri": uri, "tracking.experiment": "mine"}, out="run")
    (run,) = client.search_runs([experiment])
    assert "could not be uploaded" in result.mlflow["error"]
    assert (run.info.status, "train/actor_loss" in run.data.metrics) == ("FINISHED", True)

    Path("artifacts").unlink()
    assert cli("sync", "run").status == 0
    assert weights(client.download_artifacts(run.info.run_id, "policy", ".")) == weights("run")
