"""`rlx train`, `evaluate` and `collect`, as their users meet them."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, finish, flags, refused, spawn
from benchmarks.harness.processes import wait_for
from benchmarks.harness.runs import weights
from benchmarks.harness.samples import SMALL, pendulum_arrays, write_hdf5
from rlx.core.streams import stream

IN_PENDULUM = {**SMALL, "env.external.env_name": "Pendulum-v1", "eval.n_eval_episodes": 2}


def imports_of(*words):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "rlx", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_neither_torch_nor_ray():
    printed, imported = imports_of("--help")
    assert "sweep" in printed
    assert "argparse" in imported
    assert not {"torch", "ray", "numpy", "mlflow"} & imported


@pytest.mark.parametrize("words", [["list"], ["cache"], ["status", "sweep"], ["status", "online"]], ids=" ".join)
def test_commands_that_only_look_import_no_large_library(words):
    shutil.copytree(ROOT / "tests/fixtures/stored/v1", ".", dirs_exist_ok=True)
    assert not {"torch", "ray", "mlflow", "pandas", "scipy", "gymnasium"} & imports_of(*words)[1]


def test_the_stored_list_of_algorithms_is_that_of_the_registry():
    stored, live = (json.loads(imports_of("list", "--json", *keys)[0]) for keys in ([], ["--imports=[]"]))
    assert stored == live, "Write the output of `rlx list --json --imports=[]` to rlx/cli/algorithms.json."


def test_the_engine_imports_with_only_torch_and_numpy():
    blocked = "ray mlflow gymnasium minari h5py pydantic safetensors filelock rich ruamel json5 pandas duckdb pyarrow"
    script = (
        f"import sys, torch; sys.modules.update(dict.fromkeys({blocked.split()})); import rlx.training.offline_loop"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_json_holds_the_contracts_fields_and_the_default_folder_is_named_for_the_job(pendulum):
    result = cli("train", "iql", pendulum, "--json", "--train.seeds=[3,1]", *flags(IN_PENDULUM)).json
    assert Path(result["run_dir"]).parent == Path("runs").resolve()
    assert Path(result["run_dir"]).name.startswith("iql-pendulum-")
    assert result["steps"] == 40
    assert result["updates_per_second"] > 0
    assert [(m["seed"], m["status"]) for m in result["members"]] == [(3, "finished"), (1, "finished")]
    table = rlx.load_results(result["run_dir"])
    assert table.return_mean.tolist() == [member["return_mean"] for member in result["members"]]


def test_a_score_is_the_return_of_a_plain_loop_over_the_policy(pendulum):
    run = rlx.train("bc", pendulum, {**IN_PENDULUM, "train.seeds": [0, 1], "eval.n_eval_episodes": 12})
    env, policy, total = gymnasium.make("Pendulum-v1"), rlx.load_policy(run.run_dir, seed=1), 0
    for seed in stream(0, "evaluation").integers(2**31, size=12).tolist():
        observation, _ = env.reset(seed=seed)
        for _ in range(200):
            observation, reward, *_ = env.step(policy.act(observation))
            total += reward
    assert run.members[1].return_mean == pytest.approx(total / 12, rel=1e-4)
    again = cli("evaluate", run.run_dir, "--json").json
    assert again["method"] == "env"
    assert [member["value"] for member in again["members"]] == [member.return_mean for member in run.members]


def test_without_an_environment_rollouts_are_off_and_it_says_why(pendulum):
    done = cli("train", "bc", pendulum, "--out", "run", "--json", *flags(SMALL))
    assert "Rollouts are off: the data names no environment" in done.err
    assert done.json["members"][0]["return_mean"] is None
    assert "env_name" in refused("evaluate", "run")
    assert cli("evaluate", "run", "--env.external.env_name", "Pendulum-v1", "--json").json["members"][0]["value"] < 0
    assert "does not fit" in refused("evaluate", "run", "--env.external.env_name=CartPole-v1")
    assert "hp.actor_learning_rate" in refused("evaluate", "run", "--hp.learning_rate=1")


def test_the_same_command_reports_the_result_and_a_change_is_refused(pendulum):
    command = ["train", "iql", pendulum, "--out", "run", "--json", *flags(IN_PENDULUM)]
    first = cli(*command).json
    saved = {path: path.stat().st_mtime_ns for path in Path("run").glob("seed-*/*")}
    assert cli(*command, "--train.summary_freq=7", "--train.device=cpu").json == first
    assert "hp.expectile was 0.7, and is now 0.9" in refused(*command, "--hp.expectile=0.9")
    assert "hp.learning_rate was" in refused(*command, "--hp.learning_rate=0.9")
    command[2] = write_hdf5("other.hdf5", **pendulum_arrays(2))
    assert "fingerprint" in refused(*command)
    assert {path: path.stat().st_mtime_ns for path in saved} == saved


def test_from_trains_on_with_the_runs_weights_and_settings(pendulum):
    first = rlx.train("td3_bc", pendulum, {**SMALL, "train.seeds": [0, 1]}, out="first")
    before = weights("first")
    assert cli("train", "--from", "first", "--out", "still", "--hp.learning_rate=1e-30").status == 0
    assert cli("train", "--from", "first", "--out", "moved", "--train.seeds=1").status == 0
    assert (
        weights("still")[1]["learner.actor.flat"]
        == before[1]["learner.actor.flat"]
        != weights("moved")[1]["learner.actor.flat"]
    )
    assert weights(first.run_dir) == before
    assert "does not fit" in refused("train", "--from", "first", "--out", "x", "--hp.hidden_sizes=[4]")
    assert "seeds [5]" in refused("train", "--from", "first", "--out", "x", "--train.seeds=5")


def test_a_diverged_member_is_reported_and_never_handed_out(pendulum):
    run = rlx.train("td3_bc", pendulum, {**IN_PENDULUM, "train.seeds": [0, 1], "hp.learning_rate": [1e30, 1e-3]})
    assert [(m.status, m.return_mean is None) for m in run.members] == [("diverged", True), ("finished", False)]
    assert (run.status, run.score) == ("diverged", None)
    assert rlx.load_policy(run.run_dir).seed == 1
    assert [m["value"] is None for m in cli("evaluate", run.run_dir, "--json").json["members"]] == [True, False]
    with pytest.raises(rlx.UserError, match="diverged"):
        rlx.load_policy(run.run_dir, seed=0)
    assert cli("train", "td3_bc", pendulum, "--hp.learning_rate=1e30", *flags(SMALL)).status == 1


def test_two_checkpoints_are_kept_and_a_damaged_one_is_never_used(pendulum):
    settings = {**SMALL, "train.save_freq": 10}
    rlx.train("iql", pendulum, settings, out="run")
    whole, files = weights("run"), sorted(Path("run/seed-0").glob("*.safetensors"))
    assert [file.name[:14] for file in files] == ["step-000000030", "step-000000040"]
    files[1].write_bytes(files[1].read_bytes()[:-4] + b"oops")
    with pytest.raises(rlx.UserError, match="damaged"):
        rlx.load_policy("run")
    rlx.train("iql", pendulum, settings, out="run")
    assert weights("run") == whole


def test_a_run_from_a_later_rlx_is_refused(pendulum):
    rlx.train("bc", pendulum, SMALL, out="run")
    Path("run/run.json").write_text(json.dumps({**json.loads(Path("run/run.json").read_text()), "format": 99}))
    assert "Upgrade rlx" in refused("evaluate", "run")


def test_a_policy_checks_its_input(pendulum):
    policy = rlx.load_policy(rlx.train("bc", pendulum, SMALL).run_dir)
    assert (policy.act([0, 1, 0]).shape, policy.act(np.zeros((5, 3))).shape) == ((1,), (5, 1))
    with pytest.raises(rlx.UserError, match=r"shape \(3,\)"):
        policy.act(np.zeros((3, 5)))
    with pytest.raises(rlx.UserError, match=r"observations\[1\] is nan"):
        policy.act([0, np.nan, 0])


@pytest.mark.slow
def test_ctrl_c_saves_and_stops_and_a_second_writer_is_refused(pendulum):
    command = ["train", "bc", pendulum, "--out", "run", "--json", *flags({**SMALL, "train.total_train_steps": 10**8})]
    process = spawn(*command, "--train.print_freq=50", "--train.save_freq=100000000")
    wait_for(lambda: "left" in process.stderr.readline(), process=process)
    assert "Another rlx process" in refused(*command)
    process.send_signal(signal.SIGINT)
    done = finish(process)
    assert (done.status, done.json["members"][0]["status"]) == (130, "stopped")
    assert f"step-{done.json['steps']:09}" in next(Path("run/seed-0").glob("*.safetensors")).name


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["iql", "nothing.hdf5"], "no dataset at"),
        (["iql", "mujoco/hopper/medium-v0"], "minari download mujoco/hopper/medium-v0"),
        (["iql", "cut.hdf5"], "cut off"),
        (["iql", "nan.hdf5"], "observations[2] is nan in row 17"),
        (["iql"], "No dataset"),
        (["iqll", "good.hdf5"], "Did you mean iql?"),
        (["iql", "good.hdf5", "--env.external.env_nam=x"], "Did you mean env.external.env_name?"),
        (["iql", "good.hdf5", "--train.discount=1.5"], "at most 1"),
        (["iql", "good.hdf5", "--env.external.env_name=Hopper-v5"], "11 values, but the data's have 3"),
        (["iql", "good.hdf5", "--env.external.env_name=Pendulm-v1"], "Pendulum"),
        (["iql", "good.hdf5", "--env.external.env_name=Pendulum-v1", "--data.action_bounds=[0,100]"], "does not fit"),
        (["iql", "good.hdf5", "--train.device=cuda:99"], "no such GPU"),
        (["iql", "good.hdf5", "--config", "nothing.yaml"], "nothing.yaml"),
        (["iql", "good.hdf5", "--ou=x"], "Did you mean --out?"),
        (["iql", "good.hdf5", "hp.expectile=0.9"], "two dashes"),
        (["iql", "good.hdf5", "--out", "good.hdf5"], "Cannot write"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2_before_any_training(pendulum, words, message):
    Path("good.hdf5").write_bytes(pendulum.read_bytes())
    Path("cut.hdf5").write_bytes(pendulum.read_bytes()[:30_000])
    arrays = pendulum_arrays(1)
    arrays["observations"][17, 2] = np.nan
    write_hdf5("nan.hdf5", **arrays)
    assert message in refused("train", *words)
    assert not Path("runs").exists()


def test_a_ray_jobs_results_must_outlive_it(pendulum, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert "absolute" in refused("train", "bc", pendulum, *flags(SMALL))


def test_collect_writes_what_minari_loads_and_rlx_trains_on_by_id():
    import minari

    assert cli("collect", "Hopper-v5", "--out", "tests/hopper-v0", "--steps=200").status == 0
    dataset = minari.load_dataset("tests/hopper-v0")
    assert dataset.total_steps >= 200
    assert dataset.recover_environment().spec.id == "Hopper-v5"
    assert all(episode.terminations[-1] for episode in dataset)
    assert "already exists" in refused("collect", "Hopper-v5", "--out", "tests/hopper-v0")

    member = rlx.train("iql", "tests/hopper-v0", {**SMALL, "eval.n_eval_episodes": 2}, out="run").members[0]
    assert member.normalized_score == pytest.approx(100 * (member.return_mean + 20.272305) / 3254.572305)

    assert (
        cli("collect", "Hopper-v5", "--out", "own", "--policy", "run", "--episodes", "2", "--json").json["episodes"]
        == 2
    )
    episode = minari.MinariDataset("own/data")[1]
    np.testing.assert_allclose(episode.actions, rlx.load_policy("run").act(episode.observations[:-1]), atol=1e-5)
    assert "does not fit" in refused("collect", "Pendulum-v1", "--out", "other", "--policy", "run")


def test_the_door_dataset_trains_without_its_environment(shared_data):
    done = cli("train", "iql", shared_data / "minari/D4RL/door/human-v2", "--json", *flags(SMALL))
    assert done.json["members"][0]["status"] == "finished"
    assert "Rollouts are off" in done.err
    assert "gymnasium_robotics" in done.err


def test_list_names_the_algorithms():
    assert {"bc", "iql", "td3_bc"} <= {entry["name"] for entry in cli("list", "--json").json["algorithms"]}


def valve(name, top, **more):
    level = np.linspace(0, 1, 50)[:, None]
    return write_hdf5(
        name, observations=np.hstack([level] * 3), actions=top * level, rewards=level, timeouts=level > 0.99, **more
    )


def test_from_takes_the_origins_keys_and_counts_what_its_bounds_clip():
    rlx.train("iql", valve("a.hdf5", 10), {**SMALL, "train.seeds": [0, 1]}, out="first")
    assert "90% of them lie outside their bounds" in refused("train", valve("b.hdf5", 100), "--from=first")
    done = cli("train", valve("b.hdf5", 12), "--from=first", "--hp.expectile=0.9", "--hp.learning_rate=[1e-4,1e-3]")
    assert done.status == 0, done.err
    assert "8 action values (16.3%) lie outside" in done.err


def test_a_policy_with_wider_actions_than_the_environments_is_not_rolled_out():
    rlx.train("bc", valve("a.hdf5", 100), SMALL, out="run")
    assert "bounded by 0 and 97" in refused("evaluate", "run", "--env.external.env_name=Pendulum-v1")
    assert "bounded by 0 and 97" in refused("collect", "Pendulum-v1", "--policy=run", "--out=data")


def test_faults_in_the_users_environment_or_module_are_found_before_training(pendulum):
    assert "fails when it runs" in refused(
        "train", "bc", pendulum, *flags(IN_PENDULUM), "--env.external.env_kwargs.g=abc"
    )
    Path("faulty.py").write_text("1 / 0")
    assert "ZeroDivisionError" in refused("train", "bc", pendulum, "--imports=faulty.py")


def test_a_header_that_is_corrected_is_a_change():
    rows = "".join(f"{i},{i * i},0.{i}\n" for i in range(9))
    command = ["train", "bc", "log.csv", "--out=run", "--data.observations=0,1", "--data.actions=2", *flags(SMALL)]
    Path("log.csv").write_text(f"temp,press,valve\n{rows}")
    assert cli(*command).status == 0
    Path("log.csv").write_text(f"press,temp,valve\n{rows}")
    assert "names was ['temp', 'press']" in refused(*command)


def test_a_key_takes_no_config_prefix(pendulum):
    assert "Unknown key config.train.batch_size" in refused(
        "train", "bc", pendulum, *flags(SMALL), "--config.train.batch_size=8"
    )


def test_inspect_takes_no_out(pendulum):
    assert "no option --out" in refused("inspect", pendulum, "--out", "page.html")
    assert not Path("page.html").exists()
