"""Optuna, ASHA and PBT. The slider's position is the sum of the learning rates that its optimiser has used."""

import math

import pytest

import rlx
from benchmarks.harness.commands import refused, shell, spawn
from benchmarks.harness.processes import end_group, wait_for
from benchmarks.harness.runs import saved_steps, weights
from benchmarks.harness.samples import write_sweep
from benchmarks.harness.tracked import children, mlflow_faults
from rlx.config.sweep import read_sweep
from rlx.core.storage import open_folder
from rlx.runs.sweep_folder import SweepFolder, find_run
from rlx.tune import sweeping
from rlx.tune.opening import open_sweep, runs_to_open
from rlx.tune.plan import Planner
from rlx.tune.trials import TrialQueue
from tests.support.settings import PROBES

RATE = {"hp.learning_rate": {"loguniform": [1e-3, 1]}}


@pytest.fixture
def config(pendulum):
    return {
        "imports": PROBES,
        "model.model_name": "slider",
        "data.path": str(pendulum),
        "train.seeds": [0, 1],
        "train.total_train_steps": 18,
        "train.summary_freq": 1,
    }


def drive(file, out, trials=math.inf):
    """What the driver does, with each trial run in this process, one at a time. It stops dead after `trials`."""
    spec, sweep = read_sweep(file, {}), SweepFolder(open_folder(out))
    planner = Planner(spec)
    runs = runs_to_open(sweep, planner, planner.runs())
    open_sweep(sweep, spec, runs)
    asha = sweeping._asha(sweep, spec, runs)
    search = sweeping._search(sweep, planner, runs)
    queue = TrialQueue(spec, search, asha, lambda: False)
    while plan := search.next_plan():
        assignment = queue._assignment(plan)
        loop = assignment.start()
        while not (report := assignment.iterate(loop))["done"]:
            if asha and asha.judge(search.runs[plan.stack[0][0]], report["step"]):
                break
        if (trials := trials - 1) == 0:
            return None
        search.on_end(plan, failed=False)
    return sweep.result()


def outcome(sweep):
    return [(run.id, run.status, run.steps, run.changes, weights(run.run_dir)) for run in sweep.runs]


def position(run_dir):
    return find_run(run_dir).member(0).load().tensors["position.flat"].item()


def test_asha_stops_those_below_the_cut_at_each_rung(config):
    space = {"hp.learning_rate": {"grid": [0.5, 0.1, 0.9, 0.6]}}
    scheduler = {"type": "asha", "grace_period": 4, "reduction_factor": 2}
    sweep = drive(write_sweep("s.yaml", config, space=space, metric="train/position", scheduler=scheduler), "out")
    # 0.1 is below the median at step 4. 0.6 passes there, but at step 8 meets only 0.5 and 0.9.
    assert [(run.params["hp.learning_rate"], run.status, run.steps) for run in sweep.runs] == [
        (0.9, "finished", 18), (0.5, "finished", 18), (0.6, "stopped", 8), (0.1, "stopped", 4),
    ]  # fmt: skip
    assert sweep.runs[2].members[0].reason == "ASHA stopped it at step 8"
    assert sweep.runs[2].score == pytest.approx(8 * 0.6, rel=1e-4)


@pytest.mark.slow
def test_optuna_closes_in_on_the_best_value_and_a_sweep_may_only_gain_samples(config):
    rest = {"space": RATE, "search": "optuna", "metric": "train/miss", "mode": "min"}
    config = {**config, "train.seeds": [0], "train.summary_freq": 17}
    drive(write_sweep("s.yaml", config, samples=24, **rest), "out")
    drive(write_sweep("s.yaml", config, samples=30, **rest), "out")
    sweep = SweepFolder(open_folder("out"))
    misses = [sweep.run(run).result("train/miss").score for run in sweep.record.runs]
    assert len(misses) == 30
    # A random draw misses the best rate, e / 18, by 2.1 on average.
    assert sum(misses[15:]) / 15 < 1.2
    assert "space.hp.learning_rate" in refused(
        "sweep", "s.yaml", "--out=out", "--space.hp.learning_rate={uniform: [0.1, 1]}"
    )
    assert "train.batch_size was 32" in refused("sweep", "s.yaml", "--out=out", "--train.batch_size=8")


@pytest.mark.slow
@pytest.mark.parametrize(
    "rest",
    [
        {"scheduler": "asha"},
        {"scheduler": "asha", "search": "optuna"},
        {"scheduler": {"type": "pbt", "perturbation_interval": 6}, "samples": 4},
    ],
    ids=["asha", "optuna", "pbt"],
)
def test_a_driver_that_dies_after_every_trial_decides_as_an_undisturbed_one(config, rest):
    file = write_sweep("s.yaml", config, **{"space": RATE, "metric": "train/miss", "mode": "min", "samples": 6, **rest})
    while (disturbed := drive(file, "disturbed", trials=1)) is None:
        pass
    assert outcome(disturbed) == outcome(drive(file, "calm"))
    assert any(run.status == "stopped" or run.changes for run in disturbed.runs)


def test_pbt_gives_a_diverged_run_the_weights_of_a_sound_one(config):
    space = {"hp.learning_rate": {"choice": [0.1, 0.2, 3e38]}}
    scheduler = {"type": "pbt", "perturbation_interval": 9, "resample_probability": 0}
    sweep = drive(
        write_sweep("s.yaml", config, space=space, samples=20, metric="train/position", scheduler=scheduler), "out"
    )
    (revived,) = [run for run in sweep.runs if run.changes]
    assert revived.params == {"hp.learning_rate": 3e38}
    assert [row["step"] for row in find_run(revived.run_dir).member(0).history()][-1] > 9


@pytest.mark.slow
def test_under_pbt_the_optimiser_uses_the_changed_rate_and_mlflow_records_it(config):
    from mlflow import MlflowClient

    scheduler = {"type": "pbt", "perturbation_interval": 9, "quantile_fraction": 0.5}
    rest = {"space": RATE, "samples": 4, "metric": "train/position", "scheduler": scheduler}
    done = shell("sweep", write_sweep("s.yaml", {**config, "tracking.enabled": True}, **rest), "--json")
    assert done.status == 0, done.err
    runs, client = {run["id"]: run for run in done.json["runs"]}, MlflowClient(done.json["mlflow"]["tracking_uri"])
    tracked = {run.data.tags["rlx.run"]: run.info.run_id for run in children(client, done.json["mlflow"])}
    changed = [run for run in runs.values() if run["changes"]]
    assert len(changed) == 2
    for run in changed:
        (change,) = run["changes"]
        old, donors, new = (side["params"]["hp.learning_rate"] for side in (run, runs[change["donor"]], change))
        assert new not in (old, donors)
        assert position(run["run_dir"]) == pytest.approx(9 * donors + 9 * new, rel=1e-4)
        logged = client.get_metric_history(tracked[run["id"]], "hp/learning_rate")
        assert sorted((metric.step, metric.value) for metric in logged) == [(0, old), (9, new)]
    assert mlflow_faults(done.json) == []


@pytest.mark.slow
def test_optuna_and_asha_keep_their_runs_when_the_driver_is_killed(config):
    config = {**config, "train.total_train_steps": 1800, "train.summary_freq": 100, "tracking.enabled": True}
    rest = {"space": RATE, "samples": 10, "metric": "train/position", "search": "optuna", "scheduler": "asha"}
    command = ["sweep", write_sweep("s.yaml", config, **rest), "--out", "out", "--json"]
    driver = spawn(*command)
    wait_for(lambda: sum(step > 0 for step in saved_steps("out")) >= 10, process=driver)
    end_group(driver)
    before = SweepFolder(open_folder("out")).result()
    assert len(before.runs) < 10

    done = shell(*command)
    assert done.status == 0, done.err
    after = {run["id"]: run for run in done.json["runs"]}
    assert len(SweepFolder(open_folder("out")).record.proposals) == 10
    assert {run.id for run in before.runs} < set(after)
    assert all(
        (after[run.id]["status"], after[run.id]["steps"]) == (run.status, run.steps) for run in before.runs if run.ended
    )
    assert {run["status"] for run in after.values()} == {"finished", "stopped"}
    assert {run["steps"] for run in after.values()} <= {200, 600, 1800}
    assert rlx.load_results("out").run[0] == done.json["best"]["id"]
    assert mlflow_faults(done.json) == []


def test_pbt_leaves_fixed_keys_and_grid_points_alone_and_its_last_values_are_the_runs(config):
    config = {**config, "model.model_name": "td3_bc", "hp.actor_learning_rate": 1e-30, "train.seeds": [0]}
    rest = {"space": {**RATE, "hp.alpha": {"grid": [1, 2]}}, "samples": 2, "metric": "train/critic_loss"}
    sweep = drive(write_sweep("s.yaml", config, scheduler={"type": "pbt", "perturbation_interval": 9}, **rest), "out")
    changed, table = [run for run in sweep.runs if run.changes], rlx.load_results("out").set_index("run")
    assert sorted(run.changes[0]["params"]["hp.alpha"] for run in changed) == [1, 2]
    assert len({weights(run.run_dir)[0]["learner.actor.flat"] for run in sweep.runs}) == 1
    for run in changed:
        rate = run.changes[0]["params"]["hp.learning_rate"]
        onward = rlx.train(overrides={"train.start_from": run.run_dir})
        assert (
            table["hp.critic_learning_rate"][run.id]
            == rlx.load_results(onward.run_dir)["hp.critic_learning_rate"][0]
            == rate
        )


@pytest.mark.parametrize("size", [1, 4])
def test_runs_are_the_same_however_their_members_are_cut_into_trials(config, size):
    config = {**config, "model.model_name": "iql"}
    rest = {"space": {"hp.expectile": {"grid": [0.6, 0.9]}}, "metric": "train/value_loss"}
    whole = drive(write_sweep("s.yaml", config, **rest), "whole")
    cut = drive(write_sweep("s.yaml", config, members_per_trial=size, **rest), "cut")
    assert len(SweepFolder(open_folder("cut")).record.stacks) == 4 // size
    for ours, theirs in zip(cut.runs, whole.runs, strict=True):
        assert [m.metrics for m in ours.members] == [pytest.approx(m.metrics, rel=1e-4) for m in theirs.members]
