"""`rlx predict`: a table in, an action for each of its rows out."""

import contextlib
import csv
import io
import json
import resource
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rlx
from benchmarks.harness.commands import cli, refused, shell
from benchmarks.harness.samples import SMALL
from rlx.cli.main import main

TINY = {**SMALL, "train.total_train_steps": 2, "eval.n_eval_episodes": 0}
SEEN, VALVE = ["Inlet temp", "Pressure"], 'valve, "main"'
COLUMNS = {"data.observations": SEEN, "data.actions": [VALVE], "data.episode": "lot", "data.time": "clock"}


def log(rows=60):
    random = np.random.default_rng(0)
    return pd.DataFrame({
        "lot": np.arange(rows) // 20,
        "clock": np.arange(rows) % 20,
        "Inlet temp": random.normal(20, 3, rows).round(2),
        "Pressure": random.normal(5, 1, rows).round(2),
        VALVE: random.uniform(0, 100, rows),
    })  # fmt: skip


def train(folder, settings):
    return rlx.train("bc", log(), {**TINY, **COLUMNS, **settings}, out=folder).run_dir


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), {"train.seeds": [0, 1]})


def written(text, name="rows.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def actions(*words):
    return np.array(cli("predict", *words, "--json").json["actions"])


def test_the_output_is_csv_with_the_policy_s_action_for_each_row_in_the_table_s_order(run):
    table = log().sample(frac=1, random_state=0)
    table.to_csv("rows.csv")
    header, *rows = csv.reader(io.StringIO(cli("predict", run, "rows.csv", "--seed", 1).out))
    assert header == ["clock", VALVE]
    wanted = np.column_stack([table["clock"], rlx.load_policy(run, 1).act(table)])
    assert np.array(rows, float).tolist() == wanted.tolist()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "pressure,note,INLET_TEMP\n4.5,fine,21\n"),
        ("a.CSV", "\ufeffPlant 3\r\n\r\nInlet temp;Pressure;time\r\n21;4,5;noon\r\n"),
        ("a.jsonl", '{"Pressure": 4.5, "Inlet temp": 21}\n'),
    ],
)
def test_one_row_is_read_as_people_save_it(run, name, text):
    assert actions(run, written(text, name)).tolist() == rlx.load_policy(run).act([[21, 4.5]]).tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Inlet temp,flow\n21,4.5\n", "needs Pressure, which the table lacks"),
        ("Inlet temp,Pressure\n22,\nERR,4\n", "Pressure is blank or not a number in row 0 (line 2 of rows.csv)"),
        ("Inlet temp,Pressure,Pressure\n21,4.5,4\n", "could each be Pressure"),
        ("Inlet temp,Pressure\n1e300,4.5\n", "No row can be acted on. Inlet temp is 1e+300 in row 0"),
        ("Inlet temp,Pressure\n", "no rows"),
    ],
)
def test_a_wholly_wrong_table_is_refused_and_nothing_is_written(run, text, message):
    assert message in refused("predict", run, written(text), "--out", "new/actions.csv")
    assert not Path("new").exists()


def test_a_bad_blank_or_absurd_cell_gives_a_blank_row_and_one_warning(run):
    table = written("Inlet temp,Pressure\n21,4.5\n22,Bad\n,4\n-9999,4\n1e39,4\n23,5\n")
    done, (first, last) = cli("predict", run, table, "--json"), rlx.load_policy(run).act([[21, 4.5], [23, 5]]).tolist()
    assert (done.json["actions"], done.json["blank_rows"]) == ([first, None, None, None, None, last], 4)
    assert done.err.count("warning: ") == 1
    assert "blank in 4 of 6 rows" in done.err
    assert "Pressure is blank or not a number in row 1 (line 3 of rows.csv)" in done.err
    printed = pd.read_csv(io.StringIO(cli("predict", run, table).out))
    assert printed[VALVE].isna().tolist() == [False, True, True, True, True, False]


@pytest.mark.parametrize(
    ("header", "cells", "keys", "carried"),
    [
        ("Timestamp", "01/02/2024 10:00", [], {"Timestamp": "01/02/2024 10:00"}),
        ("Time,Date", "10:00,2024-01-02", [], {"Date": "2024-01-02", "Time": "10:00"}),
        ("time,clock", "1,-2.5", [], {"clock": "-2.5"}),
        ("when,clock", "noon,3", ["--data.time=when"], {"when": "noon"}),
        ("clock", "3", ["--data.time=none"], {}),
        ("time,time (s)", "1,2", [], {}),
    ],
)
def test_the_table_s_time_comes_first_as_it_was_written(run, header, cells, keys, carried):
    table = written(f"Inlet temp,Pressure,{header}\n21,4.5,{cells}\n")
    names, row = csv.reader(io.StringIO(cli("predict", run, table, *keys).out))
    assert (names, row[:-1]) == ([*carried, VALVE], list(carried.values()))
    assert cli("predict", run, table, *keys, "--json").json["time"] == (
        [" ".join(carried.values())] if carried else None
    )


def test_text_that_a_spreadsheet_would_run_stays_text():
    settings = {**TINY, **COLUMNS, "data.actions": ["=1+1"]}
    run = rlx.train("bc", log().rename(columns={VALVE: "=1+1"}), settings, out="run").run_dir
    times = {"=A1": "'=A1", "@SUM(A1)": "'@SUM(A1)", "-1+A1": "'-1+A1", "a;+A1": "a;'+A1", "-3": "-3", "1-2": "1-2"}
    log(6).assign(clock=list(times)).to_csv("rows.csv", index=False)
    header, *rows = csv.reader(io.StringIO(cli("predict", run, "rows.csv").out))
    assert (header, [row[0] for row in rows]) == (["clock", "'=1+1"], list(times.values()))
    assert cli("predict", run, "rows.csv", "--json").json["action_names"] == ["=1+1"]


@pytest.mark.slow
@pytest.mark.parametrize("words", [("--out", "actions.csv"), ("--json",)])
def test_a_long_table_is_answered_in_order_without_being_held_in_memory(run, words):
    def peak(rows):
        Path("actions.csv").unlink(missing_ok=True)
        log(rows).to_parquet("rows.parquet")
        with Path("printed").open("w") as file, contextlib.redirect_stdout(file):
            tracemalloc.start()
            assert main(["predict", run, "rows.parquet", *words]) == 0
            most = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return most

    assert peak(140_000) > peak(420_000) - 4e6
    table = log(420_000)
    if "--json" in words:
        times, given = map(json.loads(Path("printed").read_text()).get, ("time", "actions"))
    else:
        times, given = pd.read_csv("actions.csv").to_numpy().T
    assert_array_equal(np.array(times, float), table["clock"])
    assert_allclose(np.ravel(given), rlx.load_policy(run).act(table).ravel(), atol=1e-3)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_standard_output_gives_one_message(run):
    for words in (("predict", run, written("Inlet temp,Pressure\n21,4.5\n")), ("list", "--json")):
        with Path("/dev/full").open("w") as full:
            done = shell(*words, stdout=full)
        assert (done.status, done.err) == (
            1,
            "error: Cannot write the result to standard output: No space left on device.\n",
        )


@pytest.mark.slow
def test_a_write_that_fails_part_way_gives_one_message_and_leaves_nothing(run):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    log(5000)[SEEN].assign(timestamp="2025-05-14 00:00:00").to_csv("rows.csv", index=False)
    # No temporary file takes over 160,000 bytes, and the output takes about 190,000.
    for size, message in ((170_000, "Could not write"), (1000, "Cannot write temporary files")):  # noqa: B007
        done = shell("predict", run, "rows.csv", "--out", "new/actions.csv", preexec_fn=limit_files)
        errors = [line for line in done.err.splitlines() if not line.startswith("warning:")]
        assert (done.status, [message in line for line in errors]) == (1, [True]), done
        assert [path.name for path in Path().iterdir()] == ["rows.csv"]


def test_an_empty_line_between_rows_gets_a_blank_row(run):
    done = cli("predict", run, written("Inlet temp,Pressure\n21,4.5\n,\n22,4.5\n"), "--json")
    assert (done.json["rows"], [action is None for action in done.json["actions"]]) == (3, [False, True, False])


def test_keys_say_how_to_read_the_table_and_nothing_else(run):
    table = written("p;t\n4,500;21\n")
    assert "data.decimal" in refused("predict", run, table, "--data.observations=[t,p]")
    given = actions(run, table, "--data.observations=[t,p]", "--data.decimal=comma")
    assert given.tolist() == rlx.load_policy(run).act([[21, 4.5]]).tolist()
    assert "not data.history" in refused("predict", run, table, "--data.history=2")


def test_out_is_a_new_file(run):
    words = ("predict", run, written("Inlet temp,Pressure\n21,4.5\n"))
    assert cli(*words, "--out", "new/actions.csv", "--json").json["rows"] == 1
    assert "exists already" in refused(*words, "--out", "new/actions.csv")
    assert Path("new/actions.csv").read_text() == cli(*words).out


def test_a_policy_from_unnamed_arrays_takes_columns_by_position_and_gives_the_logged_choices():
    seen = np.random.default_rng(0).normal(size=(40, 2)).round(2)
    arrays = {"observations": seen, "actions": np.where(seen[:, 0] > 0, 7, 3), "rewards": seen[:, 1]}
    settings = {**TINY, "data.discrete": True, "train.total_train_steps": 20, "hp.learning_rate": 0.03}
    run = rlx.train("bc", {**arrays, "terminals": np.arange(40) % 10 == 9}, settings, out="run").run_dir
    wanted = rlx.load_policy(run).act(seen).tolist()
    assert set(wanted) == {3, 7}

    np.savetxt("bare.csv", seen, delimiter=",")
    pd.DataFrame({"time": range(40), "x1": seen[:, 0], "x2": seen[:, 1]}).to_csv("named.csv")
    pd.DataFrame({"observations": list(seen), "other": 1.5}).to_parquet("lists.parquet")
    for table in ("bare.csv", "named.csv", "lists.parquet"):
        assert [line.split(",")[-1] for line in cli("predict", run, table).out.split()[1:]] == list(map(str, wanted))
    assert cli("predict", run, written("x1,x2\n,1\n2,0\n")).out == 'actions[0]\n""\n7\n'
    assert '"actions": [null, 7]' in cli("predict", run, "rows.csv", "--json").out
    assert "takes 2 observation columns" in refused("predict", run, written("x,y,z\n1,2,3\n"))


def test_a_policy_with_history_sees_each_episode_in_time_order_from_its_start():
    run, table = train("run", {"data.history": 3}), log()
    policy, wanted = rlx.load_policy(run), []
    for _, row in table.iterrows():
        if row["clock"] == 0:
            policy.reset()
        wanted.append(policy.act(row[SEEN].to_numpy()))

    shuffled = table.drop(columns=VALVE).sample(frac=1, random_state=0)
    shuffled.to_csv("shuffled.csv", index=False)
    assert_allclose(actions(run, "shuffled.csv"), np.array(wanted)[shuffled.index])
    table[["clock", *SEEN]].to_csv("restarts.csv", index=False)
    assert_allclose(actions(run, "restarts.csv"), wanted)

    table[SEEN].to_csv("unmarked.csv", index=False)
    done = cli("predict", run, "unmarked.csv", "--json")
    assert "no column marks episodes" in done.err
    assert np.flatnonzero(~np.isclose(done.json["actions"], wanted, rtol=1e-9)).tolist() == [20, 21, 40, 41]


def test_a_policy_with_history_starts_afresh_after_a_row_that_it_cannot_act_on():
    run, table = train("run", {"data.history": 3}), log(10).drop(columns=VALVE)
    policy, wanted = rlx.load_policy(run), []
    for row in range(10):
        wanted.append(policy.reset() if row in (3, 6) else policy.act(table.iloc[row]).tolist())
    table = table.astype(object)
    table.loc[3, "clock"], table.loc[6, "Pressure"] = "Bad", -9999
    table.to_csv("rows.csv", index=False)
    done = cli("predict", run, "rows.csv", "--json")
    assert done.json["actions"] == wanted
    assert "blank in 2 of 10 rows, which cannot be acted on. The policy starts afresh" in done.err
    assert "clock is blank or cannot be read in row 3" in done.err


def test_a_run_with_a_state_vae_gives_distances_and_counts_the_far_rows():
    phase = {"train.phases.vae_s.train_steps": 20, "train.phases.vae_s.hidden_sizes": [8]}
    run = train("run", {"model.train_schedule": ["vae_s", "agent"], **phase})
    table = written("Inlet temp,Pressure\n20,5\n90,5\n20,-40\n")
    done = cli("predict", run, table)
    printed = pd.read_csv(io.StringIO(done.out))
    assert list(printed) == [VALVE, "distance"]
    assert_allclose(printed["distance"], rlx.load_policy(run).distance(pd.read_csv(table)))
    assert "above 1 in 2 of 3 rows, first in row 1" in done.err
    result = cli("predict", run, written("Inlet temp,Pressure\n-9999,5\n90,5\n"), "--json").json
    assert (result["distance"][0], result["far_rows"]) == (None, 1)


def test_a_planner_is_reset_at_each_episode_and_cannot_be_exported():
    models = {"env.learned.prob.hidden_sizes": [8], "env.learned.train_steps": 2}
    for phase in ("b", "q"):
        models |= {f"train.phases.{phase}.hidden_sizes": [8], f"train.phases.{phase}.train_steps": 2}
    planning = {"hp.smoothing": 0.5, "hp.horizon": 2, "hp.candidates": 5, "tracking.enabled": False}
    run = rlx.train("mopp", log().assign(reward=np.arange(60)), {**COLUMNS, **models, **planning}, out="run").run_dir
    first, second, again = actions(run, written("lot,Inlet temp,Pressure\n0,21,4.5\n0,21,4.5\n1,21,4.5\n"))
    assert first == again == rlx.load_policy(run).act([21, 4.5])
    assert second != first
    assert "It is a planner" in refused("export", run, "--format", "onnx", "--out", "policy.onnx")
