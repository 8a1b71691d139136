"""MLflow, TensorBoard and wandb follow the run folder, and never hold up training."""

import http.server
import json
import signal
import struct
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

import rlx
from benchmarks.harness.commands import cli, finish, flags, spawn
from benchmarks.harness.processes import free_port, mlflow_server, wait_for
from benchmarks.harness.runs import weights
from benchmarks.harness.samples import SMALL
from benchmarks.harness.tracked import children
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
        runs = client.search_runs([experiment.experiment_id]) if experiment else []
        return [run for run in runs if "seed" not in run.data.params]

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
    (run,) = client.search_runs([experiment], "tags.rlx.seeds = '[0]'")
    assert "could not be uploaded" in result.mlflow["error"]
    assert (run.info.status, "train/actor_loss" in run.data.metrics) == ("FINISHED", True)

    Path("artifacts").unlink()
    assert cli("sync", "run").status == 0
    assert weights(client.download_artifacts(run.info.run_id, "policy", ".")) == weights("run")


@pytest.mark.slow
def test_a_later_sync_has_true_times_a_run_for_each_seed_and_a_model(pendulum, tmp_path, monkeypatch):
    import mlflow
    import pandas

    settings = {**SMALL, "train.seeds": [3, 4], "hp.learning_rate": [1e-3, 1e-2], "data.history": 2}
    began, _, ended = time.time(), rlx.train("bc", pendulum, settings, out="first"), time.time()
    with pytest.raises(rlx.UserError, match="set MLFLOW_TRACKING_URI"):
        rlx.load_policy("runs:/abc/policy")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/store.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "the team's")
    outcome, client = cli("sync", "first", "--json").json["mlflow"], mlflow.MlflowClient()
    run, seeds = client.get_run(outcome["parent_run_id"]), children(client, outcome)
    assert client.get_experiment(run.info.experiment_id).name == "the team's"
    assert run.info.run_name == "bc on pendulum.hdf5, first"
    assert sorted((s.data.params["seed"], s.data.params["hp.learning_rate"]) for s in seeds) == [
        ("3", "0.001"),
        ("4", "0.01"),
    ]
    for each in (run, *seeds):
        assert began - 0.01 <= each.info.start_time / 1000 <= each.info.end_time / 1000 <= ended + 0.01
        assert each.inputs.dataset_inputs[0].dataset.name == "pendulum.hdf5"
        assert each.data.tags["mlflow.user"]
        assert len(each.data.params) < 25
        assert not {"train.discount", "online.budget", "data.time"} & each.data.params.keys()

    uri = next(f"runs:/{seed.info.run_id}/policy" for seed in seeds if seed.data.params["seed"] == "4")
    steps, policy = [[1, 0, 0], [0, 1, 2]], rlx.load_policy("first", 4)
    expected = [policy.act(step) for step in steps][-1]
    mlflow.register_model(uri, "plant")
    for policy in (
        rlx.load_policy(uri),
        rlx.load_policy(f"runs:/{run.info.run_id}", 4),
        rlx.load_policy("models:/plant/1"),
    ):
        assert [policy.act(step) for step in steps][-1] == expected
    model, names = mlflow.pyfunc.load_model("models:/plant/1"), list(policy.spaces.observation_names)
    assert model.metadata.get_input_schema().input_names() == names
    named = pandas.DataFrame({name: [[step[i] for step in steps]] for i, name in reversed(list(enumerate(names)))})
    assert model.predict(named)[0] == pytest.approx(expected) == model.predict([steps])[0]
    with pytest.raises(rlx.UserError, match="MLflow did not give"):
        rlx.load_policy("runs:/abc/policy")


def test_a_rate_limit_is_waited_out():
    from rlx.tracking.mlflow_store import Store

    answers = [(429, {"error_code": "REQUEST_LIMIT_EXCEEDED"}), (200, {"experiment": {"experiment_id": "7"}})]

    class Limited(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answers.pop(0) if "get-by-name" in self.path else (404, {})
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Limited) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")  # as in the tracking process
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uri = f"http://127.0.0.1:{server.server_port}"
        assert Store(choose_target(build_config({"tracking.uri": uri}), open_folder("out")), uri).experiment == "7"
        server.shutdown()
