"""Finished work is never lost or mislabelled, whatever happens to its files or its writer."""

import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import pytest

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, finish, flags, refused, shell, spawn
from benchmarks.harness.processes import end_group, free_port, service, wait_for
from benchmarks.harness.runs import weights
from benchmarks.harness.samples import SMALL

TWO_SEEDS = {**SMALL, "train.seeds": [0, 1], "train.summary_freq": 10, "train.save_freq": 10}
ENV = {"env.external.env_name": "Pendulum-v1", "eval.n_eval_episodes": 1, "eval.max_episode_steps": 5}
PLANT = """
import pathlib, time, gymnasium
from gymnasium.envs.classic_control import PendulumEnv

class Plant(PendulumEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 3 and pathlib.Path("interrupt").exists():
            raise KeyboardInterrupt
        while self.steps > 3 and pathlib.Path("hang").exists():
            pathlib.Path("hanging").touch()
            time.sleep(0.05)
        return super().step(action)

gymnasium.register("HaltingPlant-v0", Plant)
"""
ON_PLANT = {**ENV, "imports": ["halting_plant.py"], "env.external.env_name": "HaltingPlant-v0"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, pendulum):
    return rlx.train("bc", pendulum, {**TWO_SEEDS, **ENV}, out=tmp_path_factory.mktemp("finished") / "run").run_dir


@pytest.fixture
def train(finished, pendulum):
    """The command of a finished run, which is copied to `run`."""
    shutil.copytree(finished, "run")
    return ["train", "bc", pendulum, "--out=run", "--json", *flags({**TWO_SEEDS, **ENV})]


@pytest.fixture
def sweep():
    """The best and the worst run of a released PBT sweep, which is copied to `sweep`."""
    shutil.copytree(ROOT / "tests/fixtures/stored/v1", ".", dirs_exist_ok=True)
    Path("rows.csv").write_text("observations[0],observations[1],observations[2]\n0,1,0\n")
    return [Path(run["run_dir"]) for run in cli("status", "sweep", "--json").json["runs"]]


def curve(member):
    rows = map(json.loads, Path(member, "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row["train/actor_loss"]) for row in rows]


def files(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_a_finished_seed_is_left_alone_while_a_lost_one_trains_again(pendulum):
    Path("halting_plant.py").write_text(PLANT)
    command = ["train", "bc", pendulum, "--out=run", *flags({**TWO_SEEDS, **ON_PLANT, "train.eval_freq": 20})]
    assert cli(*command).status == 0
    before, kept = weights("run"), files("run/seed-1")
    shutil.rmtree("run/seed-0")
    Path("interrupt").touch()
    assert cli(*command).status == 130
    assert files("run/seed-1") == kept
    Path("interrupt").unlink()
    assert cli(*command).status == 0
    assert (weights("run"), files("run/seed-1")) == (before, kept)


def test_the_last_weights_are_saved_before_they_are_scored(pendulum):
    Path("halting_plant.py").write_text(PLANT)
    command = ["train", "bc", pendulum, "--out=run", "--json", *flags({**SMALL, **ON_PLANT})]
    Path("interrupt").touch()
    assert cli(*command).status == 130
    saved = weights("run")
    assert cli("status", "run", "--json").json["status"] == "stopped"
    Path("interrupt").unlink()
    done = cli(*command)
    assert "from step 40" in done.err
    assert (done.json["status"], weights("run")) == ("finished", saved)
    assert done.json["score"] < 0


@pytest.mark.slow
def test_one_sigterm_ends_the_last_rollouts(pendulum):
    Path("halting_plant.py").write_text(PLANT)
    Path("hang").touch()
    process = spawn("train", "bc", pendulum, "--out=run", "--json", *flags({**SMALL, **ON_PLANT}))
    wait_for(Path("hanging").exists, process=process)
    process.terminate()
    done = finish(process, timeout=30)
    assert (done.status, done.json["status"], done.json["steps"]) == (130, "stopped", 40)
    assert rlx.load_policy("run", step=40)


@pytest.mark.parametrize("lost", ["run.json", "*run.json*"], ids=["the record", "its spare too"])
def test_weights_that_have_lost_their_record_never_take_other_settings(train, finished, lost):
    for file in Path("run").glob(lost):
        file.unlink()
    assert "--out" in refused(*train, "--hp.learning_rate=0.1")
    assert files("run/seed-0") == files(f"{finished}/seed-0")


def spoil(path, how):
    path, content = Path(path), Path(path).read_text()
    if isinstance(how, dict):
        path.write_text(json.dumps(json.loads(content) | how))
    elif how == "deleted":
        path.unlink()
    else:
        path.write_text({"empty": "", "cut": content[: len(content) // 2 + 7]}[how])


@pytest.mark.parametrize(
    ("name", "how"),
    [
        *((name, how) for name in ("seed-0/manifest.json", "run.json") for how in ("empty", "cut", "deleted")),
        ("seed-0/manifest.json", {"progress": {"step": "many"}}),
        ("seed-0/manifest.json", {"checkpoints": []}),
        ("run.json", {"config": {}}),
        ("run.json", {"problem": None}),
    ],
    ids=str,
)
def test_a_damaged_record_is_refused_by_name_and_the_same_command_repairs_it(train, finished, name, how):
    spoil(f"run/{name}", how)
    assert name in refused("evaluate", "run")
    with pytest.raises(rlx.UserError, match=name):
        rlx.load_policy("run")
    assert cli(*train).json["score"] == cli("status", finished, "--json").json["score"]
    assert (weights("run"), curve("run/seed-0")) == (weights(finished), curve(f"{finished}/seed-0"))


@pytest.mark.parametrize("how", ["empty", "cut", "deleted"])
def test_damaged_curves_cost_neither_the_policy_nor_their_points(train, finished, how):
    spoil("run/seed-0/metrics.jsonl", how)
    assert rlx.load_policy("run").act([0, 1, 0]) == rlx.load_policy(finished).act([0, 1, 0])
    assert cli("evaluate", "run").status == 0
    max(Path("run/seed-0").glob("step-*")).unlink()
    assert "from step 30" in cli(*train).err
    assert (weights("run"), curve("run/seed-0")) == (weights(finished), curve(f"{finished}/seed-0"))


@pytest.mark.slow
def test_a_sweep_is_reported_though_a_runs_curves_are_cut(sweep):
    spoil(sweep[0] / "seed-0/metrics.jsonl", "cut")
    assert cli("predict", "sweep", "rows.csv").status == 0
    assert cli("report", "sweep", "--json", "--eval.n_eval_episodes=0").json["datasets"][0]["best"] == sweep[0].name


def test_a_damaged_best_run_does_not_hand_its_place_to_another(sweep):
    spoil(sweep[0] / "seed-0/manifest.json", "empty")
    assert "manifest.json" in refused("predict", "sweep", "rows.csv")
    assert cli("status", "sweep", "--json").json["best"] is None


@pytest.mark.slow
def test_a_sweep_outlives_its_worst_run(sweep):
    shutil.rmtree(sweep[1])
    status = cli("status", "sweep", "--json").json
    assert (status["best"]["id"], list(status["unreadable"])) == (sweep[0].name, [sweep[1].name])
    assert cli("predict", "sweep", "rows.csv", "--json").json["run_dir"] == str(sweep[0])
    assert cli("report", "sweep", "--json", "--eval.n_eval_episodes=0").json["datasets"][0]["best"] == sweep[0].name


@pytest.mark.slow
def test_only_a_new_report_replaces_a_deleted_best_run(sweep):
    cli("report", "sweep", "--eval.n_eval_episodes=1")
    chosen = Path(cli("status", "sweep", "--json").json["best"]["run_dir"]).name
    sweep = sorted(sweep, key=lambda run: run.name != chosen)
    shutil.rmtree(sweep[0])
    assert sweep[0].name in refused("predict", "sweep", "rows.csv")
    assert f"now stands for {sweep[1].name}" in cli("report", "sweep", "--eval.n_eval_episodes=1").err
    assert cli("predict", "sweep", "rows.csv", "--json").json["run_dir"] == str(sweep[1])


@pytest.mark.slow
def test_pbt_trains_a_damaged_last_checkpoint_again(sweep):
    spec = json.loads(Path("sweep/sweep.json").read_text())["spec"]
    space = {key: {way["kind"]: way["values"]} for key, way in spec["space"].items()}
    Path("stored.json").write_text(json.dumps({**spec, "space": space}))
    before = [rlx.load_policy(run).act([0, 1, 0]) for run in sweep]
    for run in sweep:
        max(run.glob("seed-0/step-*")).write_bytes(b"cut")
    done = shell("sweep", "stored.json", "--out=sweep")
    assert done.status == 0, done.err
    assert [rlx.load_policy(run).act([0, 1, 0]) for run in sweep] == [pytest.approx(a, abs=1e-4) for a in before]


@pytest.mark.slow
def test_running_out_of_memory_is_explained_and_the_corrected_command_is_taken(pendulum):
    command = ["train", "bc", pendulum, "--out=run", *flags({**SMALL, "train.device": "cpu"})]
    large = ["--train.batch_size=65536", "--hp.hidden_sizes=[16384]"]
    done = shell(*command, *large, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2))
    assert (done.status, "Traceback" in done.err) == (1, False), done.err
    assert "ran out of memory" in done.err and "train.batch_size" in done.err
    assert cli(*command).status == 0


@pytest.mark.parametrize("algorithm", ["sac", "awac", "cql", "iql", "td3_bc"])
def test_the_number_of_critics_has_a_limit(algorithm):
    assert "hp.critics" in refused("config", algorithm, "--hp.critics=100000000")


@pytest.mark.slow
def test_a_writer_that_wakes_after_losing_its_lock_on_s3_changes_nothing(pendulum, monkeypatch):
    import boto3

    port = free_port()
    keys = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
    for name, value in {**keys, "ENDPOINT_URL": f"http://127.0.0.1:{port}"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    settings = {**SMALL, "train.total_train_steps": 1500, "train.save_freq": 100}
    command = ["train", "bc", pendulum, "--out=s3://results/run", *flags(settings)]

    def objects():
        return {item["Key"]: item["ETag"] for item in s3.list_objects_v2(Bucket="results").get("Contents", ())}

    with service([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port):
        s3 = boto3.Session().client("s3")
        s3.create_bucket(Bucket="results")
        first = spawn(*command)
        try:
            wait_for(lambda: any("step-" in key for key in objects()), process=first)
            os.killpg(first.pid, signal.SIGSTOP)
            second = shell(*command)
            assert second.status == 0, second.err
            before = objects()
            os.killpg(first.pid, signal.SIGCONT)
            woken = finish(first)
        finally:
            end_group(first)
        assert objects() == before
        assert (woken.status, "has taken over" in woken.err) == (1, True), woken.err
