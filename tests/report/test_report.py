import dataclasses
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import rlx
from benchmarks.harness.commands import cli, flags, refused
from benchmarks.harness.samples import SMALL, pendulum_arrays, write_hdf5, write_sweep
from rlx.cli.text import sweep_text
from rlx.config.space import Dimension
from rlx.config.sweep import read_sweep
from rlx.core.storage import open_folder
from rlx.core.wording import number
from rlx.report.cautions import LIMITS
from rlx.report.conclusion import conclusion
from rlx.runs.checkpoints import MemberFolder, Progress
from rlx.runs.run_folder import Change, SchedulerDecisions
from rlx.runs.sweep_folder import SweepFolder
from rlx.saved.fresh import Fresh
from rlx.saved.scoring import evaluate
from rlx.saved.standings import rank
from rlx.tune.opening import open_sweep
from rlx.tune.plan import Planner
from tests.support.pages import Page, report
from tests.support.settings import SMALL_PHASES, small

HOSTILE = '"><script>alert(1)<&$_$'
RETURN, NORMALIZED = "eval/return_mean", "eval/normalized_score"
FQE, MB_OPE = "eval/fqe", "eval/mb_ope"
ENV = {"env.external.env_name": "Pendulum-v1", "eval.n_eval_episodes": 2, "eval.max_episode_steps": 10}
SKIP = "--eval.n_eval_episodes=0"


def opened(folder, config, **rest):
    """A sweep whose runs are all pending."""
    config = {"model.model_name": "bc", "train.seeds": [0, 1], **config}
    spec = read_sweep(write_sweep(folder / "sweep.yaml", config, **rest), {})
    planner, sweep = Planner(spec), SweepFolder(open_folder(folder / "out"))
    runs = planner.runs()
    open_sweep(sweep, spec, runs)
    return sweep, planner, runs


def train(sweep, planner, run):
    loop, _ = run.job.resume([sweep.run(run.id).member(seed) for seed in run.config.train.seeds])
    loop.run()
    loop.close()


def record(sweep, run, scores, metrics=(RETURN,)):
    """Finish a run with these scores, and no weights."""
    for seed, score in enumerate(scores):
        history = [{"step": step, "time": 0, **dict.fromkeys(metrics, score * step / 40)} for step in (20, 40)]
        sweep.run(run.id).member(seed).write("finished", Progress(step=40), history, {})


def rates(count):
    return {"hp.learning_rate": {"grid": [0.001 * (index + 1) for index in range(count)]}}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return [str(write_hdf5(folder / f"{name}.hdf5", **pendulum_arrays(n))) for name, n in ((HOSTILE, 2), ("plain", 3))]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, datasets):
    """Two datasets, on each of which one run diverges. On the second, another fails."""
    space = {"data.path": {"grid": datasets}, "hp.learning_rate": {"grid": [1e-3, 1e-2, 1e30]}}
    config = {**ENV, "train.summary_freq": 20, "train.eval_freq": 20}
    sweep, planner, runs = opened(tmp_path_factory.mktemp("trained"), config, name=HOSTILE, space=space)
    for run in runs:
        if run is not runs[4]:
            train(sweep, planner, run)
    for seed in (0, 1):
        sweep.run(runs[4].id).member(seed).mark("failed", f"ValueError: {HOSTILE}</td>")
    return sweep, runs, *report(sweep.folder)


def test_the_top_runs_are_scored_again_on_other_episodes(trained):
    sweep, runs, facts, page = trained
    first, second = facts["datasets"]
    again = evaluate(sweep.run(first["best"]), {"eval.seed": 1, "eval.n_eval_episodes": 30})
    assert facts["path"] == f"{sweep.folder}/report.html"
    assert first["fresh_score"] == pytest.approx(np.mean([member["value"] for member in again["members"]]))
    assert first["search_score"] == sweep.run(first["best"]).result().score != first["fresh_score"]
    assert (first["judged_on"], {run["id"] for run in first["top"]}) == ("fresh", {runs[0].id, runs[1].id})
    assert (second["best"], second["tied_with"]) == (runs[3].id, [])
    assert "No other run has finished" in second["verdict"]
    assert first["verdict"] in page.text
    assert {f"{RETURN} against updates", "hp.learning_rate"} < set(page.charts)
    assert any(name.startswith("train/") for name in page.charts)
    assert set(first["support"]) == {runs[0].id, runs[1].id}
    assert f"{first['support'][runs[0].id]['action_gap']:.1%}" in page.text
    assert "What an estimate cannot tell" not in page.text


def test_no_run_or_setting_vanishes(trained):
    _, runs, facts, page = trained
    troubles = page.text.partition("Failed, diverged and stopped runs")[2]
    assert [run.id in troubles for run in runs] == [False, False, True, False, True, True]
    assert "were not finite by step" in troubles
    assert [setting["iqm"] is None for setting in facts["across_datasets"]["settings"]] == [False, True, True]
    assert "failed on plain.hdf5" in page.text


def test_names_stay_text(trained):
    page = trained[3]
    assert "script" not in page.tags
    assert all(text in page.text for text in (f"{HOSTILE} · rlx", f"{HOSTILE}.hdf5", f"ValueError: {HOSTILE}</td>"))


def test_values_stay_text_in_charts(tmp_path, pendulum):
    sweep, planner, runs = opened(tmp_path, {**ENV, "data.path": pendulum}, space=rates(2))
    values = (HOSTILE, "bell\x07")
    runs = [dataclasses.replace(run, params={HOSTILE: value}) for run, value in zip(runs, values, strict=True)]
    open_sweep(sweep, dataclasses.replace(planner.spec, space={HOSTILE: Dimension("grid", values)}), runs)
    for run in runs:
        record(sweep, run, [1, 2])
    page = report(sweep.folder, SKIP)[1]
    assert {HOSTILE, "bell"} < set(page.labels(HOSTILE))
    assert "script" not in page.tags


def test_a_single_run_gives_the_same_page_each_time(trained):
    sweep, runs, *_ = trained
    folder = sweep.run(runs[0].id).folder
    done = [cli("report", folder, "--out", name, "--eval.n_eval_episodes=3") for name in ("a.html", "new/b.html")]
    assert Path("a.html").read_bytes() == Path("new/b.html").read_bytes()
    assert all(words in " ".join(done[0].out.split()) for words in ("the only run", "3 fresh episodes", "a.html"))


def test_a_missing_environment_is_noted(trained):
    sweep, runs, *_ = trained
    facts, page = report(sweep.run(runs[0].id).folder, "--out=a.html", "--env.external.env_name=Gone-v0")
    assert (facts["datasets"][0]["fresh_score"], facts["datasets"][0]["judged_on"]) == (None, "search")
    assert re.search("There are no fresh episodes: .*Gone", page.text)


def test_mistakes_are_refused(trained):
    folder = trained[0].folder
    assert "must end in .html" in refused("report", folder, "--out", "sweep.json")
    assert "only the keys under eval and env" in refused("report", folder, "--hp.learning_rate=1")
    assert "eval.n_eval_episodes" in refused("report", folder, "--eval.n_eval_episode=1")
    assert "not fresh" in refused("report", folder, "--eval.seed=0")
    assert "not the folder of an rlx run" in refused("report", "nowhere")
    assert not Path("nowhere").exists()


def test_fresh_episodes_overrule_the_search(tmp_path, pendulum):
    sweep, _, runs = opened(tmp_path, {**ENV, "data.path": pendulum}, space=rates(3))
    for run, score in zip(runs, (30, 20, 10), strict=True):
        record(sweep, run, [score, score])
    starts = np.array([0, -500, -1000])
    fresh = {run.id: np.array([starts, starts + 1]) + gain for run, gain in zip(runs, (99, 100, 0), strict=True)}
    (standing,) = rank(sweep, sweep.result(), lambda run: Fresh(fresh[run.id], None, "Pendulum-v1"))
    assert (standing.best.run.id, standing.best.fresh_score, standing.tied) == (runs[1].id, -399.5, [runs[0].id])
    assert conclusion(standing, RETURN)[3:] == [
        f"The search itself put {runs[0].id} first.",
        f"It cannot be told apart from {runs[0].id}.",
        f"It beats {runs[2].id} by more than seed and episode noise.",
        "So little data supports no firm conclusion.",
    ]


def test_one_seed_supports_no_claim(tmp_path, pendulum):
    sweep, _, runs = opened(tmp_path, {**ENV, "data.path": pendulum, "train.seeds": [0]}, space=rates(2))
    record(sweep, runs[0], [1000])
    record(sweep, runs[1], [0])
    facts, page = report(sweep.folder, SKIP)
    assert facts["datasets"][0]["tied_with"] == [runs[1].id]
    assert "With only one seed, there is no telling" in page.text
    assert "is best" not in page.text


@pytest.fixture(scope="module")
def ample(tmp_path_factory):
    """Enough rows and episodes to bring no warning about little data."""
    arrays = {name: np.concatenate([rows] * 25) for name, rows in pendulum_arrays(2).items()}
    return write_hdf5(tmp_path_factory.mktemp("data") / "ample.hdf5", **arrays)


@pytest.mark.parametrize(
    ("data", "metric", "firm"), [("ample", RETURN, True), ("pendulum", RETURN, False), ("ample", FQE, False)]
)
def test_neither_estimates_nor_little_data_give_a_firm_winner(request, tmp_path, data, metric, firm):
    config = {**ENV, "data.path": request.getfixturevalue(data)}
    sweep, _, runs = opened(tmp_path, config, space=rates(2), metric=metric)
    record(sweep, runs[0], [1000, 1001], [metric])
    record(sweep, runs[1], [0, 1], [metric])
    facts, page = report(sweep.folder, SKIP)
    text = sweep_text(sweep.result())
    assert facts["datasets"][0]["tied_with"] == []
    assert [facts["datasets"][0]["firm"], "is best" in page.text, "It beats" in page.text] == [firm] * 3
    assert ("Best run" in text) == firm
    assert ["So little data (" in shown for shown in (page.text, text)] == [data == "pendulum"] * 2


def test_a_sweep_ranked_by_an_estimate(tmp_path, ample):
    sweep, _, runs = opened(tmp_path, {"data.path": ample}, space=rates(2), metric=FQE)
    for run, (fqe, mb_ope, unsupported) in zip(runs, ((-10, -40, 0.6), (-20, -30, 0.1)), strict=True):
        for seed in (0, 1):
            first = {"step": 0, "time": 0, "phase/d/held_out_error": 0.75, "phase/d/steps": 300}
            first |= {"phase/d/error_after_1": 0.5, "phase/d/error_after_10": 0.95, "phase/d/drift": 0.95}
            last = {
                "step": 40, "time": 0, FQE: fqe + seed, f"{FQE}_start_spread": 7.25, MB_OPE: mb_ope + seed,
                f"{MB_OPE}_start_spread": 8.25, f"{MB_OPE}_model_spread": 1.25,
                "support/action_gap": 0.125, "support/unsupported": unsupported,
            }  # fmt: skip
            sweep.run(run.id).member(seed).write("finished", Progress(step=40), [first, last], {})
    facts, page = report(sweep.folder)
    (own,) = facts["datasets"]
    assert own["picks"] == {FQE: runs[0].id, MB_OPE: runs[1].id}
    assert own["estimates"][runs[1].id] == {
        FQE: {"value": -19.5, "error": 0.5, "start_spread": 7.25, "model_spread": None},
        MB_OPE: {"value": -29.5, "error": 0.5, "start_spread": 8.25, "model_spread": 1.25},
    }
    assert [own["support"][run.id]["high"] for run in runs] == [True, False]
    fit = {"name": "d", "steps": 300, "held_out_error": 0.75, "errors_after": [[1, 0.5], [10, 0.95]], "drift": 0.95}
    assert own["phases"] == [{**fit, "runs": [run.id for run in runs]}]
    assert set(page.charts) == {"hp.learning_rate"}
    for words in (
        "top mb_ope -29.5 ± 0.5 8.25 1.25",
        "12.5% high 60.0%",
        "d high 0.75 0.5, 0.95 300 every run",
        *LIMITS,
    ):
        assert words in page.text

    printed = [" ".join(text.split()) for text in (sweep_text(sweep.result()), cli("status", sweep.folder).out)]
    assert "-9.5 ± 0.5 -39.5 ± 0.5 60%" in printed[0]
    for text in (page.text, *printed):
        assert f"{FQE} puts {runs[0].id} first, and {MB_OPE} puts {runs[1].id} first" in text
        assert f"is high for {runs[0].id} (60%):" in text
        assert "After 10 held-out steps, the dynamics have 95% of the error" in text
        assert LIMITS[0] in text
        assert number(own["data_return_mean"]) not in text


def test_a_planner_s_estimate_is_printed_and_reported(pendulum):
    settings = {**small("mopp"), "eval.ope.methods": ["mb_ope"], "eval.ope.mb_ope": {"episode_steps": 2, "rollouts": 1}}
    printed = cli("train", "mopp", pendulum, *flags({**settings, "train.total_train_steps": 4}), "--out=run").out
    facts, page = report("run")
    (own,) = facts["datasets"]
    assert facts["metric"] == MB_OPE
    assert f"Mean estimate by {MB_OPE}: {number(own['search_score'])}." in printed
    assert "updates" not in printed
    assert {phase["name"] for phase in own["phases"]} == {"d", "d_ope", "b", "q"}
    assert any("carry only" in warning for warning in own["warnings"])
    assert all(warning in page.text for warning in own["warnings"])
    assert page.charts == {}


def test_a_run_without_an_agent_shows_its_phases(pendulum):
    settings = {**SMALL, **SMALL_PHASES, **ENV, "model.train_schedule": ["vae_s"], "train.total_train_steps": 4}
    assert "Phase vae_s: held-out error" in cli("train", "bc", pendulum, *flags(settings), "--out=run").out
    facts, page = report("run")
    (own,) = facts["datasets"]
    assert f"vae_s {number(own['phases'][0]['held_out_error'])} - 4" in page.text
    assert (own["fresh_score"], own["support"], page.charts) == (None, {}, {})


def test_a_lower_error_wins_without_an_environment(tmp_path, datasets):
    metric, space = "eval/held_out_error", {"data.path": {"grid": datasets}, **rates(2)}
    sweep, _, runs = opened(tmp_path, {"data.held_out": 0.4}, space=space, metric=metric, mode="min")
    for run, scores in zip(runs, ([10, 11], [1, 2], [90, 110], [10, 70]), strict=True):
        record(sweep, run, scores, [metric])
    facts, page = report(sweep.folder)
    assert [(d["best"], d["fresh_score"], d["tied_with"]) for d in facts["datasets"]] == [
        (runs[1].id, None, []),
        (runs[3].id, None, [runs[2].id]),
    ]
    # Scaled, the settings' seeds are 100, 90, 100, 40 and 10, 0, 20, 0.
    assert [setting["iqm"] for setting in facts["across_datasets"]["settings"]] == pytest.approx([95, 5])
    assert facts["across_datasets"]["scale"] == "range"
    assert "the data names no environment" in page.text


def test_normalised_scores_are_pooled_as_they_are(tmp_path, datasets):
    sweep, _, runs = opened(tmp_path, ENV, space={"data.path": {"grid": datasets}})
    for run, scores in zip(runs, ([0, 2], [10, 14]), strict=True):
        record(sweep, run, scores, [RETURN, NORMALIZED])
    assert report(sweep.folder, SKIP)[0]["across_datasets"] == {
        "scale": "normalized",
        "settings": [{"params": {}, "iqm": 6, "interval": [5, 8]}],
    }


def test_a_sweep_that_is_still_going(tmp_path, pendulum):
    space = {"hp.learning_rate": {"loguniform": [1e-5, 1e-1]}}
    sweep, _, runs = opened(tmp_path, {**ENV, "data.path": pendulum}, space=space, samples=15)
    facts, page = report(sweep.folder)
    assert facts["datasets"][0]["best"] is None
    assert "No run has finished" in page.text

    for score, run in enumerate(runs[:9]):
        record(sweep, run, [score, score + 1])
    sweep.run(runs[0].id).set_schedule(SchedulerDecisions(stopped="ASHA stopped it at step 40"))
    change = Change(step=20, donor=runs[7].id, params={"hp.learning_rate": 0.0123})
    sweep.run(runs[8].id).set_schedule(SchedulerDecisions(changes=(change,)))
    with sweep.folder.lock():
        facts, page = report(sweep.folder, SKIP)
    assert (facts["active"], facts["datasets"][0]["best"]) == (True, runs[8].id)
    assert all(run.id in page.text for run in runs)
    for words in ("6 of 15 runs have yet to end", "top 6 of 15", "ASHA stopped it", "learning_rate=0.0123", "diamond"):
        assert words in page.text
    assert {"0.001", "0.01"} < set(page.labels("hp.learning_rate"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on PATH")
def test_a_browser_shows_the_page_without_complaint(trained, tmp_path):
    def browse(path):
        options = [
            "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
            "--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND",
            "--enable-logging=stderr", f"--user-data-dir={tmp_path / path.stem}", "--dump-dom",
            *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        ]  # fmt: skip
        command = ["chromium", *options, path.as_uri()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=True)
        # The browser's own panels log to the console too.
        lines = [line for line in done.stderr.splitlines() if "source: chrome://" not in line]
        return Page(done.stdout), [line for line in lines if ":CONSOLE" in line]

    path, control = Path(trained[2]["path"]), tmp_path / "control.html"
    page, messages = browse(path)
    assert messages == []
    assert "script" not in page.tags
    assert f"{HOSTILE}.hdf5" in page.text

    control.write_text(path.read_text().replace("<main>", "<main><script>1</script>"))
    assert "Content Security Policy" in browse(control)[1][0]


def test_status_shows_a_phase_in_training_and_names_the_metric(tmp_path, datasets):
    config = {"data.path": datasets[1], "data.held_out": 0.4}
    sweep, _, _ = opened(tmp_path, config, metric="eval/held_out_error", mode="min")
    MemberFolder(sweep.folder / "phases/d-0123").write("running", Progress(step=1200), [], None)
    with sweep.folder.lock():
        text = cli("status", sweep.folder).out
    assert text.split()[:4] == ["run", "status", "updates", "eval/held_out_error"]
    assert "phase d is at 1,200 updates" in text
    assert "phase d" not in cli("status", sweep.folder).out


def test_a_table_of_datasets_by_settings_and_the_curves(tmp_path, pendulum):
    odd = write_hdf5(tmp_path / "=a|b_%.hdf5", **pendulum_arrays(2))
    space = {"data.path": {"grid": [str(pendulum), str(odd)]}, "hp.learning_rate": {"grid": [0.1, 0.2]}}
    sweep, _, runs = opened(tmp_path, {**ENV, "train.seeds": [0, 1, 2]}, space=space)
    for run in runs:
        if (run.config.data.path, run.params["hp.learning_rate"]) != (str(odd), 0.2):
            record(sweep, run, [10, 20, 30])

    # The deviation is 10, and Student's 97.5% quantile for 2 degrees of freedom is 4.303.
    markdown = cli("report", sweep.folder, "--table", "markdown").out.splitlines()
    assert markdown[0] == r"| Return | bc learning\_rate=0.1 | bc learning\_rate=0.2 |"
    assert markdown[2] == r"| =a\|b\_%.hdf5 | 20 ± 24.84 | pending |"
    assert r"=a|b\_\%.hdf5 & 20 $\pm$ 24.84 & pending \\" in cli("report", sweep.folder, "--table", "latex").out
    rows = cli("report", tmp_path, "--table", "csv").out.splitlines()
    assert len(rows) == 5 and rows[1].startswith("'=a|b_%.hdf5,bc learning_rate=0.1,eval/return_mean,20.0,-4.84")

    curves = rlx.load_curves([sweep.folder.location, runs_folder := sweep.run(runs[0].id).folder.location])
    assert len(curves) == 3 * 3 * 2 and set(curves.metric) == {RETURN}
    assert curves[(curves.run_dir == runs_folder) & (curves.seed == 1)].value.tolist() == [10, 20]
    assert len(rlx.load_results(tmp_path)) == 4 * 3
