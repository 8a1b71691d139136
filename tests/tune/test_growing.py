"""Sweeps that gain seeds, values and datasets; the best checkpoint; and results over several folders."""

import shutil
from pathlib import Path

import pytest

import rlx
from benchmarks.harness.commands import cli, refused
from benchmarks.harness.runs import train_here, weights
from benchmarks.harness.samples import SMALL, pendulum_arrays, write_hdf5
from rlx.config.sweep import read_sweep

SCORED = {"env.external.env_name": "Pendulum-v1", "eval.n_eval_episodes": 1, "eval.max_episode_steps": 20}


def grow(out, data, seeds, rates, **rest):
    config = {**SMALL, **SCORED, "model.model_name": "bc", "train.seeds": seeds, "train.eval_freq": 20}
    space = {"hp.learning_rate": {"grid": rates}, "data.path": {"grid": list(map(str, data))}}
    train_here(read_sweep({"config": config, "space": space, **rest}, {}), out)
    return rlx.load_results(out)


def test_only_new_members_train_and_they_end_as_in_a_sweep_that_always_had_them(pendulum):
    before = grow("out", [pendulum], [0, 1], [1e-3, 1e-2])
    written = {file: file.stat().st_mtime_ns for file in Path("out").glob("runs/*/seed-*/*")}
    data = [pendulum, write_hdf5("more.hdf5", **pendulum_arrays(3))]
    grow("out", [pendulum], [0, 1, 2], [1e-3, 1e-2])
    after, whole = (grow(out, data, [5, 0, 1, 2], [1e-3, 1e-2, 3e-2]) for out in ("out", "whole"))
    assert (len(after), set(after.status)) == (24, {"finished"})
    assert set(before.run) < set(after.run)
    assert written == {file: file.stat().st_mtime_ns for file in written}
    assert sorted(after.return_mean) == pytest.approx(sorted(whole.return_mean), rel=1e-4)

    with pytest.raises(rlx.UserError, match="seeds was"):
        grow("out", data, [0, 1, 2, 7], [1e-3, 1e-2, 3e-2])


def test_a_schedulers_choices_bar_new_seeds(pendulum):
    grow("out", [pendulum], [0], [1e-3], scheduler="asha")
    with pytest.raises(rlx.UserError, match="cannot gain seeds"):
        grow("out", [pendulum], [0, 1], [1e-3], scheduler="asha")


def test_the_best_checkpoint_is_the_one_with_the_highest_real_return(pendulum):
    settings = {**SMALL, **SCORED, "train.seeds": [0, 1, 2], "train.eval_freq": 5, "hp.learning_rate": 0.05}
    run, curves = rlx.train("td3_bc", pendulum, settings, out="run"), rlx.load_curves("run")
    returns = curves[curves.metric == "eval/return_mean"]
    top = returns.loc[returns.groupby("seed").value.idxmax()]
    assert [(m.best_step, m.best_return_mean) for m in run.members] == list(zip(top.step, top.value, strict=True))
    assert min(top.step) < run.steps - 10
    Path("run/seed-1/manifest.json").write_text("damaged")
    rlx.train("td3_bc", pendulum, settings, out="run")
    again = cli("evaluate", "run", "--step=best", "--json").json["members"]
    assert [m["step"] for m in again] == list(top.step)
    assert [m["value"] for m in again] == pytest.approx(list(top.value))

    seed, step = min(zip(top.seed, top.step, strict=True), key=lambda pair: pair[1])
    rlx.train("td3_bc", pendulum, {**settings, "train.total_train_steps": int(step)}, out="shorter")
    assert rlx.load_policy("run", seed, step="best").act([1, 0, 0]) == rlx.load_policy("shorter", seed).act([1, 0, 0])
    assert weights("run") != weights("shorter")

    rlx.train("bc", pendulum, SMALL, out="blind")
    assert "has no best checkpoint" in refused("export", "blind", "--step=best", "--format=onnx", "--out=p.onnx")


def test_one_page_table_and_figure_over_several_folders(pendulum):
    grow("all/a", [pendulum], [0, 1], [1e-3, 1e-2])
    rlx.train("iql", pendulum, {**SMALL, **SCORED, "train.seeds": [0, 1]}, out="all/b")
    (page,) = cli("report", "all/a", "all/b", "--out=page.html", "--json").json["datasets"]
    table = rlx.load_results("all")
    assert {top["id"]: top["fresh_score"] for top in page["top"]} == pytest.approx(
        table.groupby("run").fresh_return_mean.mean().to_dict()
    )
    assert cli("report", "all", "--json").json["datasets"][0]["best"] == page["best"]

    done = cli("report", "all/a", "all/b", "--table=markdown", "--figures=figures")
    assert done.out.splitlines()[0] == r"| Return | bc learning\_rate=0.001 | bc learning\_rate=0.01 | iql |"
    drawn = Path("figures/curves.svg").read_text()
    assert all(f"<!-- {text} -->" in drawn for text in ("pendulum.hdf5", "bc learning_rate=0.01", "Updates"))
    assert Path("figures/curves.pdf").read_bytes().startswith(b"%PDF")

    shutil.copytree("all/a", "copy")
    assert len(cli("report", "all/a", "copy", "--out=page.html", "--json").json["datasets"][0]["top"]) == 4
