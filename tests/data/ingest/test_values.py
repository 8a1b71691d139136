"""Readings that are missing, wild or frozen."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlx
from rlx.core.errors import DataError
from rlx.data.readers.missing import hold


def plant(rows=300, seed=0):
    random, step = np.random.default_rng(seed), np.arange(rows)
    return pd.DataFrame({
        "timestamp": pd.date_range("2025-05-14", periods=rows, freq="15min"),
        "obs_temp": (20 + np.sin(step / 9) + random.normal(0, 0.05, rows)).round(3),
        "obs_flow": (5 + np.cos(step / 7) + random.normal(0, 0.05, rows)).round(3),
        "action": random.uniform(10, 90, rows).round(1),
    })  # fmt: skip


@pytest.mark.parametrize(
    ("column", "rows", "value"),
    [
        ("obs_temp", [17], -9999),
        ("obs_temp", [17], 412.7),
        ("obs_temp", range(40, 100), -999.9),
        ("obs_flow", range(40, 60), -200),
        ("obs_flow", [17, 90, 91, 92], 32767),
        ("obs_flow", range(40, 60), 3276.7),
        ("obs_flow", [17], 3.4e38),
        ("action", [17], 1200),
    ],
)
def test_a_wild_value_is_refused_by_its_cell_and_dropped_once_it_is_named(column, rows, value):
    frame = plant()
    frame.loc[list(rows), column] = value
    with pytest.raises(DataError, match=rf"{column} is .* in row {rows[0]}\b.*data.missing_values") as refusal:
        rlx.load_dataset(frame)
    dataset = rlx.load_dataset(frame, refusal.value.likely)
    assert dataset.info.dropped["with missing values"] == len(rows)
    assert 0 < min(dataset.observations.min(), dataset.actions.min()) < dataset.actions.max() <= 90
    assert len(rlx.load_dataset(frame, {"data.trust_values": True})) == 299


def test_codes_on_both_sides_are_named_at_once():
    frame = plant()
    frame.loc[[5, 50], "obs_temp"] = [-9999, 9999]
    with pytest.raises(DataError, match=r"data.missing_values=\[-9999, 9999\]"):
        rlx.load_dataset(frame)


@pytest.mark.parametrize("seed", range(3))
def test_what_a_sound_plant_does_is_neither_wild_nor_frozen(seed):
    random, step = np.random.default_rng(seed), np.arange(2000)
    on = step // 150 % 4 == 1
    frame = plant(2000, seed).assign(
        obs_pump=100 * on + random.normal(0, 0.01, 2000),
        obs_tripped=np.where(abs(step - 700) < 4, 0, 100 + random.normal(0, 0.05, 2000)),
        obs_rain=random.exponential(1, 2000) * (random.random(2000) < 0.002),
        obs_alarm=step == 1234,
        obs_sun=np.maximum(np.sin(step / 15) + 0.5, 0) * random.uniform(0.8, 1, 2000),
        obs_ramp=np.interp(step, [0, 500, 600, 1400, 1500, 2000], [0, 5, 5, 13, 13, 18]),
        obs_coarse=(20 + np.sin(step / 200) + random.normal(0, 0.02, 2000)).round(1),
        obs_heavy=random.lognormal(0, 1, 2000),
        obs_cold=np.sin(step / 40) * 10,
    )
    assert len(rlx.load_dataset(frame)) == 1999


def test_a_frozen_sensor_costs_its_rows():
    frame = plant()
    frame.loc[100:140, "obs_temp"] = frame.obs_temp[100]
    dataset = rlx.load_dataset(frame)
    assert (dataset.episodes, dataset.info.dropped["with a frozen reading"]) == (2, 40)
    assert "obs_temp is frozen" in dataset.info.warnings[0] and "row 100" in dataset.info.warnings[0]
    assert len(rlx.load_dataset(frame, {"data.trust_values": True})) == 299


@pytest.mark.parametrize("missing", ["refuse", "split"])
def test_a_column_that_is_logged_on_change_is_named_and_can_be_held(missing):
    frame = plant(24).assign(obs_fan=pd.Series({0: 0, 7: 1, 15: 0}))
    with pytest.raises(DataError, match=r"obs_fan is nan.*data.missing=hold"):
        rlx.load_dataset(frame, {"data.missing": missing})
    assert rlx.load_dataset(frame, {"data.missing": "hold"}).observations[:, 2].tolist() == [0] * 7 + [1] * 8 + [0] * 8
    brief = rlx.load_dataset(frame, {"data.missing": "hold", "data.max_hold": "30min"})
    assert brief.observations[:, 2].tolist() == [0, 0, 1, 1, 0, 0]


def test_a_reward_is_never_held_and_nor_is_another_units_reading():
    frame = pd.concat([plant(4).assign(episode=unit, reward=[1, None, 3, 4]) for unit in "ab"], ignore_index=True)
    frame.loc[4, "obs_temp"] = None
    assert rlx.load_dataset(frame, {"data.missing": "hold"}).rewards.tolist() == [1, 3, 3]


@given(st.lists(st.tuples(st.none() | st.integers(0, 9), st.booleans()), min_size=1, max_size=30), st.integers(1, 5))
def test_holding_agrees_with_pandas_across_chunks(tmp_path_factory, rows, longest):
    values, ends = pd.Series([value for value, _ in rows], dtype=float), np.array([end for _, end in rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rlx.data.chunks.CHUNK_VALUES", 16)
        held, _ = hold(values.to_numpy()[:, None], ends, None, longest, tmp_path_factory.mktemp("held") / "array")
    np.testing.assert_array_equal(held[:, 0], values.groupby(np.cumsum(ends) - ends).ffill(limit=longest))
