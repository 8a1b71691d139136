"""Long tables, tags at their own rates, resampling and workbooks, from the file to `rlx predict`."""

import io
from pathlib import Path

import hypothesis
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlx
from benchmarks.harness.commands import cli, refused
from benchmarks.harness.samples import SMALL
from rlx.core.errors import DataError

KEYS = {"data.actions": "FV103", "data.observations": ["TI101", "FI102"]}


def wide(rows=40, start="2025-05-14", step="5min", zone=None):
    number = np.arange(rows)
    columns = {"TI101": 20 + np.sin(number / 3), "FI102": 5 + np.cos(number / 4), "FV103": 50 + 40 * np.sin(number / 5)}
    times = pd.date_range(start, periods=rows, freq=step, tz=zone).tz_localize(None)
    return pd.DataFrame({"Timestamp": times, **columns}).round(dict.fromkeys(columns, 3))


def long(frame, marks=("Timestamp",)):
    return frame.melt(list(marks), var_name="Tag", value_name="Value").dropna().reset_index(drop=True)


def saved(frame, name="log.csv", **keys):
    frame.to_csv(name, index=False)
    return rlx.load_dataset(name, {**KEYS, **{f"data.{key}": value for key, value in keys.items()}})


def predicted(run, table, *words):
    done = cli("predict", run.run_dir, table, *words)
    assert done.status == 0, done.err
    return pd.read_csv(io.StringIO(done.out), skip_blank_lines=False)


@hypothesis.settings(max_examples=10)
@given(st.integers(3, 30), st.integers(0, 99), st.sampled_from([",.", ";,"]))
def test_a_long_table_in_any_order_reads_as_the_wide_one(rows, seed, marks):
    table = long(wide(rows)).sample(frac=1, random_state=seed)
    pd.concat([table, table[:2]]).to_csv("long.csv", index=False, sep=marks[0], decimal=marks[1])
    assert rlx.load_dataset("long.csv", KEYS).fingerprint == saved(wide(rows)).fingerprint


def test_its_columns_may_have_any_names_and_its_tags_a_file_each():
    Path("tags").mkdir()
    for tag, rows in long(wide()).groupby("Tag"):
        rows.set_axis(["When", "Which", "How much"], axis=1).to_parquet(f"tags/{tag}.parquet")
    keys = {**KEYS, "data.time": 0, "data.tag": "which", "data.value": 2}
    assert rlx.load_dataset("tags", keys).fingerprint == saved(wide()).fingerprint


@pytest.mark.parametrize(
    ("good", "bad"), [("Good", "Bad"), ("Good", "Uncertain"), (192, 24), (192, 512), (0, 2147483648)]
)
def test_a_value_of_bad_quality_or_a_status_in_its_place_is_missing(good, bad):
    table = long(wide()).astype({"Value": object}).assign(Quality=good)
    table.loc[10, "Quality"], table.loc[60, "Value"] = bad, "I/O Timeout"
    dataset = saved(table)
    assert (dataset.episodes, dataset.info.dropped["with missing values"]) == (3, 2)


def test_a_slow_tag_is_named_and_held():
    frame = wide().assign(FI102=lambda rows: rows.FI102[::4])
    with pytest.raises(DataError, match=r"FI102 is nan in the row for 2025-05-14 00:05:00.*data.missing=hold"):
        saved(long(frame))
    expected = saved(frame.ffill()).fingerprint
    assert saved(long(frame), missing="hold").fingerprint == saved(long(frame), resample="5min").fingerprint == expected


def test_tags_that_are_read_a_little_apart_are_put_on_one_clock():
    table = long(wide())
    table["Timestamp"] += pd.to_timedelta(np.random.default_rng(0).integers(-9, 10, len(table)), unit="s")
    with pytest.raises(DataError, match=r"do not share their times.*data.resample.*5min") as refusal:
        saved(table)
    assert refusal.value.likely == {"data.resample": "5min"}
    for delay in ("0s", "2min"):
        late = table.assign(Timestamp=table.Timestamp + pd.Timedelta(delay))
        assert saved(late, resample="5min").fingerprint == saved(wide()).fingerprint


@pytest.mark.parametrize("shape", [long, lambda frame: frame])
def test_a_slower_clock_takes_the_last_reading_the_mean_action_and_the_summed_reward(shape):
    frame = wide(41, step="1min").assign(reward=1.0, pump=lambda rows: (rows.index % 10 > 3) * 1)
    dataset = saved(shape(frame), resample="5min", actions=["FV103", "pump"])
    np.testing.assert_allclose(dataset.observations[:, 0], frame.TI101[:40:5], rtol=1e-6)
    np.testing.assert_allclose(dataset.actions[:, 0], frame.FV103[:40].to_numpy().reshape(8, 5).mean(axis=1), rtol=1e-6)
    assert (dataset.actions[:, 1].tolist(), dataset.rewards.tolist()) == ([0, 1] * 4, [5] * 8)


def test_a_tag_that_falls_silent_is_not_held_for_ever_and_nor_is_an_outage():
    frame = wide(200)
    frame.loc[50:69, "TI101"] = None
    dataset = saved(long(frame.drop(range(100, 150))), resample="5min")
    assert np.diff(dataset.episode_starts).tolist() == [50, 29, 49]
    assert saved(long(frame), resample="5min", missing="hold").episodes == 1


@pytest.mark.parametrize("resample", [None, "15min"])
def test_a_long_table_runs_on_through_the_repeated_hour(resample):
    frame = wide(start="2024-10-27", step="15min", zone="Europe/Berlin")
    assert saved(long(frame), resample=resample).fingerprint == saved(wide()).fingerprint


@pytest.mark.parametrize("resample", [None, "5min"])
def test_batches_and_units_in_a_long_table(resample):
    batches = wide().assign(batch_id=np.repeat(["B7", "B8"], 20))
    expected = saved(batches).fingerprint
    assert saved(long(batches, ("Timestamp", "batch_id")), resample=resample).fingerprint == expected
    as_tag = long(batches.assign(batch_id=batches.batch_id[::20]))
    assert saved(as_tag, resample=resample).fingerprint == expected

    units = long(
        batches.assign(Timestamp=np.tile(batches.Timestamp[:20], 2), unit=batches.pop("batch_id")),
        ("Timestamp", "unit"),
    )
    with pytest.raises(DataError, match=r"two values for one time.*data.episode"):
        saved(units, resample=resample)
    assert saved(units, resample=resample, episode="unit").fingerprint == expected


def test_a_length_of_time_needs_dates_or_a_number():
    counted = wide().assign(Timestamp=np.arange(40) * 300)
    with pytest.raises(rlx.UserError, match="plain numbers"):
        saved(counted, resample="10min")
    with pytest.raises(rlx.UserError, match="must be a length of time"):
        saved(wide(), resample="often")
    assert saved(counted, resample=600).fingerprint == saved(wide(), resample="10min").fingerprint


def test_predict_reads_what_training_read_and_keeps_the_time():
    frame = wide(60, step="1min").assign(FI102=lambda rows: rows.FI102[::7])
    frame.loc[20, "TI101"] = -9999
    keys = {**SMALL, **KEYS, "data.missing": "hold", "data.missing_values": [-9999]}
    mended = frame.replace(-9999, np.nan).ffill()
    for table, more, rows in ((frame, {}, mended), (long(frame), {"data.resample": "5min"}, mended[::5])):
        table.to_csv("log.csv", index=False)
        run = rlx.train("bc", "log.csv", {**keys, **more})
        answers = predicted(run, "log.csv")
        assert answers.Timestamp.tolist() == rows.Timestamp.astype(str).tolist()
        np.testing.assert_allclose(answers.FV103, rlx.load_policy(run.run_dir).act(rows)[:, 0], rtol=1e-5)


def test_predict_answers_a_copied_row_as_its_first_and_keeps_empty_lines():
    run = rlx.train("bc", wide(), {**SMALL, **KEYS, "data.history": 2})
    wide(6).to_csv("clean.csv", index=False)
    lines = Path("clean.csv").read_text().splitlines()
    Path("messy.csv").write_text("\n".join([*lines[:4], "", *lines[3:]]))
    clean = predicted(run, "clean.csv").FV103.tolist()
    np.testing.assert_array_equal(predicted(run, "messy.csv").FV103, [*clean[:3], np.nan, *clean[2:]])


def test_a_policy_trained_on_arrays_takes_no_named_columns_by_position_and_no_tuple_from_reset():
    readings = wide()[["TI101", "FI102"]].to_numpy()
    run = rlx.train("bc", {"observations": readings, "actions": wide().FV103}, SMALL)
    Path("new.csv").write_text("flow,temp\n5,20\n")
    assert "Set data.observations" in refused("predict", run.run_dir, "new.csv")
    answer = predicted(run, "new.csv", "--data.observations=temp,flow").iloc[0, 0]
    policy = rlx.load_policy(run.run_dir)
    assert answer == pytest.approx(policy.act([20, 5])[0])
    with pytest.raises(DataError, match=r"a tuple.*env.reset\(\)"):
        policy.act((readings[0], {}))


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


def test_a_workbook_as_people_keep_it():
    frame, expected = wide(), saved(wide()).fingerprint
    names, rows = list(frame), [[time.to_pydatetime(), *rest] for time, *rest in frame.itertuples(index=False)]
    apart = [[time.date(), time.time(), *rest] for time, *rest in rows]
    for sheets in (
        {"Log": [names, *rows]},
        {"About": [["Plant 7"], ["Exported", "today"]], "Log": [names, *rows], "Empty": []},
        {
            "Log": [
                ["Chiller log"],
                [],
                names,
                [None, "°C", "m³/h", "%"],
                *rows[:9],
                [],
                *rows[9:],
                [],
                ["Mean", 1, 2, 3],
            ]
        },
        {"Log": [[], *([None, *row] for row in [names, *rows])]},
        {"Log": [["Date", "Time", *names[1:]], *apart]},
        {"Log": [names, *([str(cell).replace(".", ",") for cell in row] for row in rows)]},
    ):
        assert rlx.load_dataset(workbook("log.XLSX", **sheets), KEYS).fingerprint == expected, list(sheets)

    workbook("two.xlsx", April=[names, *rows[:9]], May=[names, *rows])
    with pytest.raises(DataError, match=r"April, May.*data.sheet"):
        rlx.load_dataset("two.xlsx", KEYS)
    assert rlx.load_dataset("two.xlsx", {**KEYS, "data.sheet": "may"}).fingerprint == expected
    assert len(predicted(rlx.train("bc", "two.xlsx", {**SMALL, **KEYS, "data.sheet": "May"}), "two.xlsx")) == 40
    workbook("bad.xlsx", Log=[[], [], names, rows[0], [rows[1][0], "n.a.", 1, 2], *rows[2:]])
    with pytest.raises(DataError, match=r"TI101 is 'n.a.' in row 1 \(line 5 of bad.xlsx\)"):
        rlx.load_dataset("bad.xlsx", KEYS)


def test_a_workbook_that_is_damaged_or_vast_is_refused():
    Path("cut.xlsx").write_bytes(Path(workbook("log.xlsx", Log=[["obs", "action"], [1, 2]])).read_bytes()[:900])
    assert "damaged" in refused("inspect", "cut.xlsx")
    book = openpyxl.load_workbook("log.xlsx")
    book.active["XFD1000000"] = 1
    book.save("vast.xlsx")
    assert "reaches to XFD1000000" in refused("inspect", "vast.xlsx")


def test_every_table_in_a_folder_is_read_or_named():
    Path("logs").mkdir()
    frame = wide()
    frame[:10].to_csv("logs/jan.csv", index=False)
    frame[10:20].to_csv("logs/feb.csv.1", index=False)
    frame[20:].to_excel("logs/mar.xlsx", index=False)
    for name in ("README.txt", "~$mar.xlsx", "photo.png"):
        Path("logs", name).write_text("nothing")
    assert len(rlx.load_dataset("logs", KEYS)) == 37
    for name in ("apr.csv.bak", "apr.log"):
        frame.to_csv(f"logs/{name}", index=False)
        with pytest.raises(DataError, match=f"{name} looks like one more table"):
            rlx.load_dataset("logs", KEYS)
        Path("logs", name).unlink()


def test_a_column_of_dates_is_the_time_whatever_its_name_and_two_are_refused():
    frame = wide().rename(columns={"Timestamp": "t_stamp"})
    assert saved(frame[::-1]).fingerprint == saved(wide()).fingerprint
    with pytest.raises(DataError, match=r"t_stamp, other each hold times.*data.time"):
        saved(frame.assign(other=frame.t_stamp + pd.Timedelta("2h")))


def test_the_skipped_hour_gets_no_rows_and_an_hour_that_was_sorted_into_itself_no_transitions():
    spring = wide(start="2024-03-10", step="15min", zone="America/New_York")
    assert saved(long(spring), resample="15min", missing="hold").fingerprint == saved(wide()).fingerprint
    autumn = wide(start="2024-10-27", step="15min", zone="Europe/Berlin").sort_values("Timestamp", kind="stable")
    assert np.diff(saved(long(autumn)).episode_starts).tolist() == [7, 23]
    assert len(saved(autumn)) == 30


def test_shifted_actions_sparse_rewards_and_half_stages_on_a_slower_clock():
    frame = wide(41, step="1min")
    shifted = saved(frame.assign(FV103=frame.FV103.shift()), resample="5min", action_shift=1)
    np.testing.assert_allclose(shifted.actions, saved(frame, resample="5min").actions, rtol=1e-6)
    paid = saved(long(frame.assign(reward=pd.Series({7: 2.0, 8: 1.0, 30: 4.0}))), resample="5min")
    assert paid.rewards.tolist() == [0, 3, 0, 0, 0, 0, 4, 0]
    assert set(saved(frame.assign(FV103=frame.index % 3 / 2), resample="2min").actions[:, 0]) == {0, 0.5, 1}


@pytest.mark.parametrize("shape", [lambda frame: long(frame, ("Timestamp", "Device")), lambda frame: frame])
def test_units_that_take_turns_on_their_own_clocks_are_refused(shape):
    second = wide().assign(Device="B", Timestamp=lambda rows: rows.Timestamp + pd.Timedelta("7s"))
    table = shape(pd.concat([wide().assign(Device="A"), second]).sort_values("Timestamp"))
    with pytest.raises(DataError, match=r"take turns.*data.episode=Device"):
        saved(table)
    assert np.diff(saved(table, episode="Device").episode_starts).tolist() == [39, 39]


def test_quality_columns_in_a_wide_table_and_words_that_are_no_fault():
    for name in ("Quality", "TI101_Quality"):
        frame = wide().assign(**{name: ["Good"] * 10 + ["Not Connected"] + ["{overridden}"] * 29})
        assert saved(frame).info.dropped["with missing values"] == 1
        assert len(saved(frame, quality="none")) == 39
    with pytest.raises(DataError, match=r"No code is common enough.*data.quality=none"):
        saved(long(wide()).assign(Quality=lambda rows: rows.index % 5 // 3))


@pytest.mark.parametrize("shape", [long, lambda frame: frame])
def test_a_state_that_has_no_number_is_never_taken_for_a_blank(shape):
    with pytest.raises(DataError, match="FV103 has states such as heat"):
        saved(shape(wide().assign(FV103=["off", "heat"] * 20)), missing="hold")
