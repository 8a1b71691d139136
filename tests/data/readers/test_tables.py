"""Tables, from the file to the log."""

import bz2
import gzip
import json
import lzma
import tempfile
import zipfile
from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlx.core.errors import DataError
from rlx.data.readers import table
from rlx.data.settings import ReadingSettings

CLEAN = (
    "episode,time,obs_a,obs_b,action,reward\n0,0,1.5,10,0.25,1\n0,1,2.5,20,0.5,2\n1,0,3.5,30,0.75,3\n1,1,4.5,40,1,4\n"
)


def read(*files, **settings):
    return table.read([Path(file) for file in files], ReadingSettings(**settings), Path(tempfile.mkdtemp(dir=".")))


def read_frame(frame, **settings):
    return table.read_frame(frame, ReadingSettings(**settings), Path(tempfile.mkdtemp(dir=".")))


def text(content, name="a.csv", **settings):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(name, **settings)


def timed(times, **settings):
    """A log whose observation is the row's place in the file."""
    return text("time,obs,action\n" + "".join(f'"{time}",{i},0\n' for i, time in enumerate(times)), **settings)


def episodes(log):
    return [part.tolist() for part in np.split(log.observations[:, 0], np.flatnonzero(log.ends)[:-1] + 1)]


def assert_clean(log):
    assert log.observations.tolist() == [[1.5, 10], [2.5, 20], [3.5, 30], [4.5, 40]]
    assert log.actions.tolist() == [[0.25], [0.5], [0.75], [1]]
    assert log.rewards.tolist() == [1, 2, 3, 4]
    assert log.ends.tolist() == [False, True, False, True]
    assert log.marked_episodes and not log.integer_actions


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "   ").replace("\n", "\n  "),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line break": CLEAN.strip(),
    "names": CLEAN.replace("episode,time,obs_a", " Episode ID,Time (sec), OBS A "),
    "empty rows": GERMAN.replace("\n1;0", "\n\n;;;;;\n;;;\n  \n1;0") + ";;;;;\n\n",
    "title": "Plant log, 2024\n\n" + CLEAN,
    "padded title": "Plant log;2024;;;;\n;;;;;\n" + GERMAN,
    "sep": "sep=;\n" + GERMAN,
    "numpy": "# " + CLEAN,
    "numpy with spaces": "# " + CLEAN.replace(",", " "),
    "units": CLEAN.replace("\n", "\n-,s,K,bar,%,EUR\n", 1),
    "index": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "two rows of units": CLEAN.replace("\n", "\n-,TS,K,bar,%,EUR\n,,Avg,Avg,Smp,Tot\n", 1),
    "units in cells": CLEAN.replace(".5,", ".5 °C,", 2).replace("3.5,", "3.5°C,").replace("4.5", "4.5 °C"),
    "windows": CLEAN.replace("obs_a", "obs_a °C").encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "nuls": CLEAN.replace("\n1,0", "\n\0\0\0\n1,0"),
    "totals": CLEAN + "\nTotal,,12,100,2.5,10\nExported by the historian\n",
    "comments": "# a note\n" + CLEAN.replace("\n1,0", "\n# another\n1,0"),
    "a cut row": CLEAN + "1,2,5",
    "a cut cell": CLEAN + "1,2,5.5,50,0.5,0.",
    "spaces and quotes": CLEAN.replace(",0.25,", ', "0.25", '),
    "some trailing delimiters": CLEAN.replace(",2\n", ",2,,\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it_reads_as_the_clean_one(way):
    assert_clean(text(SAVED[way]))


def test_every_format_and_compression_gives_the_same_log():
    assert_clean(text(CLEAN))
    frame = pd.read_csv("a.csv")
    frame.to_parquet("a.Parquet")
    frame.to_json("a.jsonl", orient="records", lines=True)
    frame.to_json("a.json", orient="records")
    packers = {"GZ": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    packers["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)
    assert_clean(read_frame(frame))
    for name in ("a.csv", "a.Parquet", "a.jsonl", "a.json"):
        assert_clean(read(name))
        for suffix, pack in packers.items():
            assert table.is_table(Path(f"{name}.{suffix}"))
            assert_clean(text(pack(Path(name).read_bytes()), f"{name}.{suffix}"))
    with zipfile.ZipFile("a.csv.zip", "w") as archive:
        archive.write("a.csv")
    assert_clean(read("a.csv.zip"))
    assert not table.is_table(Path("a.h5.gz"))


def test_wildcards_in_paths_and_quotes_in_names_stay_text():
    for decoy in ("a1x'.csv", "a1x'.jsonl"):
        Path(decoy).write_text("nothing")
    assert_clean(text(CLEAN, "a[1]*'.csv"))
    name = "<script>\"'; DROP TABLE t; --"
    frame = pd.DataFrame({name: [1.5, 2.5], "action": [0, 1]})
    frame.to_csv("b.csv", index=False)
    frame.to_json("a[1]?'.jsonl", orient="records", lines=True)
    for file in ("b.csv", "a[1]?'.jsonl"):
        log = read(file, observations=(name,))
        assert (log.names["observations"], episodes(log), log.integer_actions) == ((name,), [[1.5, 2.5]], True)


def test_columns_are_picked_by_name_position_range_and_pattern():
    content = "T,t,Flow In,flow_out,valve\n1,2,3,4,5\n6,7,8,9,0\n"
    for picked, expected in {("t", 0): [2, 1], ("flow_in",): [3], ("FLOW_*",): [3, 4], ("1:3",): [2, 3]}.items():
        assert text(content, observations=picked, actions=("Valve",)).observations[0].tolist() == expected
    log = text(content, actions=(-1,))
    assert (log.names["observations"], log.rewards) == (("T", "t", "Flow In", "flow_out"), None)
    assert "data.observations" in log.warnings[0]


def test_a_table_without_a_header_keeps_its_first_row():
    keys = {"episode": 0, "time": 1, "observations": ("2:4",), "actions": (4,), "reward": 5}
    assert_clean(text(CLEAN.split("\n", 1)[1], **keys))
    assert_clean(text("A title\n" + GERMAN.split("\n", 1)[1], **keys))
    assert_clean(text("0,1,2,3,4,5\n" + CLEAN.split("\n", 1)[1], header_line=1, **keys))


def test_lists_and_nested_objects_expand():
    rows = [{"obs": {"p": [i, i + 0.5], "v": -i}, "action": [i, 1], "done": i == 1} for i in range(3)]
    frame = pd.DataFrame(rows)
    frame.to_parquet("a.parquet")
    for log in (text("\n".join(map(json.dumps, rows)), "a.jsonl"), read("a.parquet"), read_frame(frame)):
        assert log.names["observations"] == ("obs.p[0]", "obs.p[1]", "obs.v")
        assert log.observations[2].tolist() == [2, 2.5, -2]
        assert log.terminals.tolist() == [False, True, False]
    assert text('obs,action\n"[1.5, 2]",0\n[3.  4.],1\n').observations.tolist() == [[1.5, 2], [3, 4]]


def test_next_observations_pair_by_name():
    log = text("obs_x,obs_y,action,next_obs_y,next_obs_x\n1,2,0,4,3\n")
    assert log.next_observations.tolist() == [[3, 4]]
    assert text("obs_x,action,next_x\n1,0,3\n").next_observations.tolist() == [[3]]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("a,b\n1,2\n", {}, "Set data.actions.*a, b"),
        (CLEAN, {"actions": ("acton",)}, "Did you mean action"),
        (CLEAN, {"actions": (6,)}, "from 0 to 5"),
        (CLEAN, {"observations": ("obs_a", "action"), "actions": ("action",)}, "in both"),
        ("Ab,aB,action\n1,2,3\n", {"observations": ("ab",)}, "positions 0, 1"),
        (CLEAN.replace("3.5,30,0.75,3", "3.5"), {}, "Line 4 of a.csv has 3 cells.*cut off"),
        ('obs,action,note\n1,0,"a\n2,0,b\n3,0,c\n4,0,d\n', {}, "a quote is opened"),
        ("state,temp,flow,action\n1,2,3,4\n2,3,4,5\n", {}, "state alone, or also temp, flow. Set data.observations"),
        ("obs,action,action_2\n1,2,3\n", {}, "action alone, or action, action_2. Set data.actions"),
        ("act_temp,flow,valve\n1,2,3\n", {}, "act may mean an action or an actual value. Set data.actions"),
        ("obs_x,obs_y,action,next_x\n1,2,3,4\n", {}, "Set data.next_observations"),
        ("obs,action\n1.5 kW,0\n1.6 kW,0\n900 W,0\n", {}, "'900 W' in row 2.*one unit"),
        ("obs,action\n1,50%\n1,60%\n1,0.7\n", {}, "'0.7' in row 2.*one unit"),
        (CLEAN.replace("2.5", "2,5"), {}, "Line 3 of a.csv has 7 cells"),
        ("Title\n\n" + CLEAN.replace("3.5", "ERR"), {}, r"obs_a is 'ERR' in row 2 \(line 6 of a.csv\)"),
        (CLEAN.replace("\n1,0", "\n,0"), {}, "episode is blank.* row 2"),
        (CLEAN.replace("\n1,0", "\n1,"), {}, "time is blank.* row 2"),
        ("obs,action,done\n1,0,0\n2,0,\n", {}, "done is blank.* row 1"),
        ("obs,action,done\n1,0,0\n2,0,2\n", {}, "done is 2 in row 1"),
        ("obs;action\n1,234;0\n2,345;1\n", {}, "data.decimal"),
        ("0,1\n5,6\n", {}, "data.header_line"),
        (bytes(range(128, 256)) * 3 + b"\x81", {}, "not UTF-8"),
        ("obs,action\n", {}, "no rows"),
        ("", {}, "no rows"),
        ("obs,action\n1,2\n", {"max_gap": 2}, "no time column"),
        ('obs,action\n"[1,2]",0\n[1],0\n', {}, "a list of 1 in row 1"),
        (("1," * 5000 + "1\n") * 2, {}, "5,001 columns"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_faulty_or_ambiguous_table_is_refused_with_its_cause(content, settings, message):
    with pytest.raises(DataError, match=message):
        text(content, **settings)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv.gz", gzip.compress(CLEAN.encode())[:-9]), ("a.parquet", b"PAR1"), ("a.jsonl", '{"obs":1,"act":1}\n{"ob')],
    ids=["gzip", "parquet", "json"],
)
def test_a_cut_off_file_is_refused(name, content):
    with pytest.raises(DataError, match="cut off"):
        text(content, name)


def test_numbers_keep_their_precision_and_blanks_become_nan():
    log = text("obs,action\n100000.00000000001,0\n,0\nNA,0\n-Inf,0\nERR,0\n 1e-3 ,0\n", missing="split")
    np.testing.assert_array_equal(log.observations[:, 0], [100000.00000000001, np.nan, np.nan, -np.inf, np.nan, 1e-3])
    odd = "\n".join(f"{cell},0" for cell in ["\u22121.5"] * 30 + ["(2.5)", "3.5-", "\uff14.5", "10²"])
    np.testing.assert_array_equal(
        text(f"obs,action\n{odd}", missing="split").observations[-5:, 0], [-1.5, -2.5, -3.5, 4.5, np.nan]
    )
    assert episodes(text("obs;action\n1.234,5;0\n2,25;1\n")) == [[1234.5, 2.25]]
    assert episodes(text("obs;action\n1,234;0\n", decimal="comma")) == [[1.234]]
    assert episodes(text("obs;action\n1,234;0\n", decimal="point")) == [[1234]]


def test_a_blank_mark_costs_its_row_when_splitting():
    log = text("time,obs,action,done\n0,0,0,0\n,1,0,0\n2,2,0,\n3,3,0,0\n", missing="split")
    np.testing.assert_array_equal(log.observations[:, 0], [0, np.nan, np.nan, 3])


def test_flags_end_episodes_unless_ids_say_otherwise():
    content = "obs,action,terminal,timeout,run\n0,0,No,0,a\n1,0,YES,0,a\n2,0,true,1,a\n3,0,False,1,b\n4,0,0,0,b\n"
    log = text(content)
    assert (episodes(log), log.terminals.tolist()) == ([[0, 1], [2], [3], [4]], [False, True, True, False, False])
    assert episodes(text(content, episode="run")) == [[0, 1, 2], [3, 4]]


def test_a_row_without_an_action_after_a_flag_is_the_final_state():
    log = text("obs,action,done\n0,1,0\n1,1,1\n2,,\n3,1,0\n4,,1\n")
    assert episodes(log) == [[0, 1, 2], [3, 4]]
    assert np.flatnonzero(log.final_states).tolist() == np.flatnonzero(log.terminals).tolist() == [2, 4]


def test_files_are_read_in_natural_order_and_matched_by_name():
    Path("run10.csv").write_text("action,OBS,episode\n0,2,0\n\n0,3,0\n")
    Path("run2.csv").write_text("episode,obs,action\n0,0,0\n0,1,0\n")
    log = read("run10.csv", "run2.csv")
    assert episodes(log) == [[0, 1], [2, 3]]
    assert log.locate(3) == "row 1 (line 4 of run10.csv)"
    Path("run3.csv").write_text("episode,obs2,action\n0,0,0\n")
    with pytest.raises(DataError, match=r"run3\.csv has none"):
        read("run2.csv", "run3.csv")


@pytest.mark.parametrize(
    ("times", "settings", "expected", "warning"),
    [
        ([0, 1.1, 1.9, 3.2, 4], {}, [[0, 1, 2, 3, 4]], ""),
        ([0, 1, 2, 50, 51], {}, [[0, 1, 2], [3, 4]], "1 gap"),
        ([0, 1, 2, 50, 51], {"max_gap": "none"}, [[0, 1, 2, 3, 4]], ""),
        ([0, 1, 2, 5, 10], {"max_gap": 3}, [[0, 1, 2, 3], [4]], "1 gap"),
        ([3, 2, 1, 0], {}, [[3, 2, 1, 0]], "put in order"),
        ([1, 2, 0, 3], {}, [[2, 0, 1, 3]], "put in order"),
        ([1, 2, 0, 3], {"time": "none", "observations": ("obs",)}, [[0, 1, 2, 3]], ""),
        ([0, 1, 2, 0, 1], {}, [[0, 1, 2], [3, 4]], "starts again"),
        ([0, 1, 2, 0.01, 1.02, 2.01], {}, [[0, 1, 2], [3, 4, 5]], "starts again"),
        ([0, 1, 1, 3, 4, 6, 6, 7], {}, [list(range(8))], ""),
        ([0, 1, 2, 3, 3, 4, 5], {"missing": "split"}, [[0, 1, 2], [3], [4], [5, 6]], "first in row 4"),
    ],
)
def test_time_orders_the_rows_and_cuts_the_episodes(times, settings, expected, warning):
    log = timed(times, **settings)
    assert episodes(log) == expected
    assert warning in log.warnings[0] if warning else not log.warnings


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M:%S", "%d/%m/%y %H:%M"),
        *("%m/%d/%Y %I:%M:%S %p", "%d-%b-%Y %H:%M:%S", "%B %d, %Y %H:%M", "%a, %d %b %Y %H:%M:%S GMT", "%Y%m%dT%H%M%S"),
        *("%d-%b-%y %I:%M:%S %p CST", "%a %b %d %H:%M:%S %Y", " %m/%d  %H:%M:%S", "%b %d %H:%M", "%d.%m. %H:%M"),
        *("%Y-%m-%d %H:%M:%S Europe/Berlin", "%Y-%m-%d %H:%M:%S,%f", "%d %B %Y, %H:%M", "%Y-%m-%d %H:%M UTC+1"),
    ],
)
def test_dates_are_read_in_their_usual_spellings(spelling):
    times = pd.Timestamp("2024-01-31 23:58") + pd.to_timedelta([1, 0, 2, 3, 60], unit="min")
    assert episodes(timed(times.strftime(spelling), max_gap=60)) == [[1, 0, 2, 3], [4]]


def test_zones_count_and_unclear_times_are_refused():
    assert episodes(timed(["2024-10-27T02:59+02:00", "2024-10-27T02:00+01:00", "2024-10-27T01:01Z"])) == [[0, 1, 2]]
    assert episodes(timed(["1:00:00 PM", "12:59:59 PM", "1:00:01 PM"])) == [[1, 0, 2]]
    days = ["01/02/2024", "02/01/2024"]
    assert episodes(timed(days, date_order="day_first")) == [[1, 0]]
    assert episodes(timed(days, date_order="month_first")) == [[0, 1]]
    for times, message in (
        (days, "data.date_order"),
        (["13/01/2024", "01/14/2024"], "one way"),
        (["2024-01-01 10:00:00Z", "2024-01-01 10:00:01"], "time zone"),
        (["2024-01-01", "soon"], "'soon' in row 1"),
        ([0, 2, 1, 1, 0, 2, 1], "not clear"),
        ([0, 1, 1, 2], "repeats the time before it, with other values, in 1 row, first in row 2"),
    ):
        with pytest.raises(DataError, match=message):
            timed(times)


def test_times_of_day_run_on_past_midnight():
    assert episodes(timed(["23:59:58", "23:59:59", "00:00:00", "00:00:01"])) == [[0, 1, 2, 3]]
    content = "Date;Time;obs;action\n14.01.2024;00:00;0;0\n13.01.2024;23:59;1;0\n15.01.2024;00:01;2;0\n"
    assert episodes(text(content)) == [[1, 0], [2]]


def test_the_time_orders_the_rows_even_as_an_observation():
    assert episodes(timed([1, 0, 2], observations=("time",))) == [[0, 1, 2]]


def test_a_frames_time_index_orders_it():
    index = pd.to_datetime([2, 0, 1], unit="s", utc=True)
    log = read_frame(pd.DataFrame({"obs": [2.0, 0, 1], "action": pd.Categorical([0, 1, 0])}, index=index))
    assert (episodes(log), log.locate(0), log.integer_actions) == ([[0, 1, 2]], "row 1", True)


def test_a_fault_far_down_is_found_across_batches(monkeypatch):
    monkeypatch.setattr("rlx.data.readers.table.source.batch_rows", lambda width: 256)
    lines = ["obs,action", *(f"{i},0" for i in range(5000))]
    lines.insert(4500, "  ")
    log = text("\n".join(lines))
    assert (episodes(log), log.locate(4999)) == ([list(range(5000))], "row 4999 (line 5002 of a.csv)")
    with pytest.raises(DataError, match="'°' in row 5000"):
        text("\n".join(lines).encode() + b"\n\xb0,0\n")


@hypothesis.settings(max_examples=20)
@given(st.data(), st.lists(st.integers(1, 5), min_size=1, max_size=4), st.sampled_from([",.", ";,", "\t."]))
def test_shuffled_rows_return_to_their_episodes_and_are_located(data, lengths, marks):
    values = st.floats(-1e30, 1e30).filter(lambda value: len(repr(value).split(".")[-1]) != 3)
    rows = [(f"run{5 * e}", step, data.draw(values)) for e, length in enumerate(lengths) for step in range(length)]
    shuffled = data.draw(st.permutations(rows))
    lines = [("episode", "step", "obs", "action"), *((*row, 0.5) for row in shuffled)]
    log = text("".join(marks[0].join(map(str, line)).replace(".", marks[1]) + "\n" for line in lines))
    found = [int(log.locate(row).split()[1]) for row in range(len(rows))]
    assert log.observations[:, 0].tolist() == [shuffled[i][2] for i in found]
    parts = [[shuffled[i] for i in part] for part in np.split(found, np.flatnonzero(log.ends)[:-1] + 1)]
    assert sorted(parts) == sorted([row for row in rows if row[0] == f"run{5 * e}"] for e in range(len(lengths)))


@pytest.mark.parametrize(
    ("name", "settings", "shape", "count", "mean_return"),
    [
        ("acrobot", {}, (9834, 6, 1), 30, -326.2),
        ("cartpole", {}, (5000, 4, 1), 100, None),
        ("penicillin", {"actions": ("1:7",), "reward": "yield per step"}, (1150, 8, 6), 1, 3472.8),
        ("tclab-steps", {"actions": ("heater*",)}, (599, 4, 2), 1, None),
        ("tclab-random", {"actions": ("Heater 1", "Heater 2")}, (201, 2, 2), 1, None),
    ],
)
def test_other_peoples_tables(shared_data, name, settings, shape, count, mean_return):
    log = read(shared_data / "csv" / f"{name}.csv", **settings)
    assert (*log.observations.shape, log.actions.shape[1]) == shape
    assert log.ends.sum() == count
    assert (None if log.rewards is None else round(np.nansum(log.rewards) / count, 1)) == mean_return
    assert log.integer_actions == (name in ("acrobot", "cartpole"))
    assert log.final_states.sum() == 30 if name == "acrobot" else log.final_states is None


def test_cells_with_percent_signs_currencies_and_switches():
    log = text('obs_a;obs_b;obs_c;action\n50,5%;"1.234,50 €";ON;Open\n0;-2,25 €;off;CLOSED\n')
    assert (log.observations.tolist(), log.actions.tolist()) == ([[50.5, 1234.5, 1], [0, -2.25, 0]], [[1], [0]])


def test_a_loggers_file_with_a_title_names_and_two_rows_of_units():
    head = '"TOA5","Site","CR1000"\n"Clock","AirT","Valve"\n"TS","Deg C","%"\n"","Avg","Smp"\n'
    log = text(head + "".join(f'"2024-01-01 00:0{i}",{i}.5,{i}\n' for i in range(4)), actions=(2,), time=0)
    assert (log.names["observations"], episodes(log)) == (("AirT",), [[0.5, 1.5, 2.5, 3.5]])


def test_a_batchs_id_marks_episodes_and_so_do_flags_beside_it():
    log = text("Batch ID,temp,action,done\nB7,0,0,0\nB7,1,0,1\nB7,2,0,0\nB8,3,0,0\n")
    assert (episodes(log), log.names["observations"]) == ([[0, 1], [2], [3]], ("temp",))


def test_a_gap_within_an_id_is_cut():
    log = text("episode,step,obs,action\n" + "".join(f"0,{step},{step},0\n" for step in (0, 1, 2, 4002, 4003)))
    assert episodes(log) == [[0, 1, 2], [4002, 4003]]


def test_rlds_flags_in_a_table():
    log = text("obs,action,is_first,is_last,is_terminal\n0,1,1,0,0\n1,0,0,1,1\n2,1,1,0,0\n3,0,0,1,0\n")
    assert (log.names["observations"], log.final_states.tolist()) == (("obs",), [False, True, False, True])


@pytest.mark.parametrize("step", ["15min", "1h"])
@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(("day", "zone"), [("2024-10-26", "Europe/Berlin"), ("2025-03-08", "America/Chicago")])
def test_a_local_clock_runs_on_through_a_change_of_summer_time(day, zone, step, newest_first):
    times = pd.date_range(day, periods=200, freq=step, tz=zone)[:: -1 if newest_first else 1]
    for spelling in ("%Y-%m-%d %H:%M", "%d-%b-%y %I:%M:%S %p %Z"):
        assert episodes(timed(times.strftime(spelling))) == [list(range(200))[:: -1 if newest_first else 1]]


def test_dates_with_no_year_go_on_into_the_next_and_past_february():
    for first in ("2022-12-31 22:00", "2023-02-28 22:00", "2024-02-28 22:00"):
        assert episodes(timed(pd.date_range(first, periods=30, freq="h").strftime("%m/%d %H:%M"))) == [list(range(30))]
    assert episodes(timed([" 01/13  23:45:00", " 01/13  24:00:00", " 01/14  00:15:00"])) == [[0, 1, 2]]


def test_exports_that_overlap_are_read_once_and_two_units_are_told_apart():
    times = pd.date_range("2024-10-27", periods=12, freq="15min")
    frame = pd.DataFrame({"time": times, "obs": np.arange(12.0), "action": 0.5})
    log = read_frame(pd.concat([frame[:12], frame[8:], frame[3:4]]))
    assert (episodes(log), "5 rows had the time and the values" in log.warnings[0]) == ([list(range(12))], True)

    both = pd.concat([frame.assign(unit="A"), frame.assign(unit="B", obs=frame.obs + 100)]).sort_values("time")
    for rows in (both, both.sample(frac=1, random_state=0)):
        with pytest.raises(DataError, match=r"data\.episode") as refusal:
            read_frame(rows)
        assert refusal.value.likely == {"data.episode": "unit"}
    assert episodes(read_frame(both, episode="unit")) == [list(range(12)), list(range(100, 112))]
