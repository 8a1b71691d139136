"""Actions as they really are: staged, masked, or logged in the row that they led to."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rlx
from benchmarks.harness.commands import cli
from benchmarks.harness.samples import SMALL
from rlx.core.errors import DataError

LEARN = {**SMALL, "train.total_train_steps": 400, "hp.learning_rate": 0.01}


def staged_log():
    level = np.sin(np.arange(400) * 0.3).round(3)
    actions = {"action_pump": np.where(level > 0, "OFF", "ON"), "action_stage": np.digitize(level, [-0.4, 0.4])}
    return pd.DataFrame({"episode": np.arange(400) // 20, "obs": level, **actions, "action_valve": 50 + 40 * level})


def test_staged_actions_are_answered_as_settings_beside_amounts():
    import onnxruntime

    staged_log().to_csv("log.csv", index=False)
    run, readings = rlx.train("bc", "log.csv", LEARN), np.linspace(-1, 1, 101)[:, None]
    actions = rlx.load_policy(run.run_dir).act(readings)
    assert (set(actions[:, 0]), set(actions[:, 1]), len(set(actions[:, 2]))) == ({0, 1}, {0, 1, 2}, 101)
    assert actions[[5, 95], :2].tolist() == [[1, 0], [0, 2]]

    Path("new.csv").write_text("obs\n0.9\n")
    assert cli("predict", run.run_dir, "new.csv").out.splitlines()[1].startswith("0,2,8")
    assert cli("export", run.run_dir, "--format", "onnx", "--out", "policy.onnx").status == 0
    exported, _ = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": readings})
    np.testing.assert_allclose(exported, actions, atol=1e-3)
    assert cli("convert", "log.csv", "--out", "copy").status == 0
    assert rlx.load_dataset("copy").spaces.action_levels == ((0, 1), (0, 1, 2), ())


def test_keys_say_which_actions_are_staged():
    def levels(**keys):
        log = staged_log().assign(action_valve=np.resize([30, 60], 400))
        return rlx.load_dataset(log, {f"data.{key}": value for key, value in keys.items()}).spaces.action_levels

    assert levels() == ((0, 1), (0, 1, 2), ())
    assert levels(discrete=True) == ((0, 1), (0, 1, 2), (30, 60))
    assert levels(staged=["action_valve"]) == ((), (), (30, 60))
    assert levels(staged="none") == levels(discrete=False) == ()


def test_a_stage_keeps_to_its_rate_limit():
    run = rlx.train("bc", staged_log(), {**LEARN, "data.max_move": [1, 1, 20]})
    policy = rlx.load_policy(run.run_dir)
    stages = policy.act(np.linspace(-1, 1, 50)[:, None], previous_actions=np.tile([1, 0.4, 50], (50, 1)))[:, 1]
    assert set(stages) <= {0, 1}
    with pytest.raises(rlx.UserError, match="settings lie up to 1 apart"):
        rlx.train("bc", staged_log(), {**LEARN, "data.max_move": [1, 0.5, 20]})


def masked_log():
    level = np.sin(np.arange(400) * 0.3).round(3)
    masks = {"action_mask_0": 1, "action_mask_1": 1, "action_mask_2": (np.arange(400) % 3 > 0) * 1}
    frame = pd.DataFrame({"episode": np.arange(400) // 20, "obs": level, **masks})
    return frame.assign(action=(level > 0) * (1 + frame.action_mask_2), reward=lambda rows: rows.action * rows.obs)


@pytest.mark.parametrize("name", ["bc", "cql", "bcq"])
def test_no_forbidden_choice_is_made_even_one_that_the_log_never_forbade(name):
    run = rlx.train(name, masked_log(), {**LEARN, "data.history": 2})
    policy = rlx.load_policy(run.run_dir)
    assert policy.act([[0.9, 1, 0, 0], [0.9, 0, 1, 0], [-0.9, 0, 0, 1], [0.9, 1, 1, 1]]).tolist() == [0, 1, 2, 2]
    policy.reset()
    with pytest.raises(DataError, match="must allow one"):
        policy.act([0.9, 0, 0, 0])


def test_masks_reach_predict_and_exports_and_may_be_an_array():
    import onnxruntime

    run = rlx.train("bc", frame := masked_log(), LEARN)
    Path("new.csv").write_text("obs,action_mask_0,action_mask_1,action_mask_2\n0.9,1,0,0\n")
    assert cli("predict", run.run_dir, "new.csv").out == "action\n0\n"
    assert cli("export", run.run_dir, "--format", "onnx", "--out", "policy.onnx").status == 0
    rows = np.array([[0.9, 1, 0, 0], [0.9, 0, 0, 0]])
    np.testing.assert_array_equal(
        onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": rows})[0], [0, np.nan]
    )

    arrays = {"obs": frame.obs, "actions": frame.action, "rewards": frame.reward, "episode": frame.episode}
    assert (
        rlx.load_dataset({**arrays, "action_masks": frame.filter(like="mask")}).fingerprint
        == rlx.load_dataset(frame).fingerprint
    )
    with pytest.raises(DataError, match=r"action is 0 in row 0, where its mask.*data.action_mask=none"):
        rlx.load_dataset(frame.assign(action_mask_0=0))
    assert rlx.load_dataset(frame.assign(action_mask_0=0), {"data.action_mask": "none"}).spaces.mask == ()


def controlled(law, noise, dead_time=0, rows=600):
    """Each row has the reading, and the action that `law(reading, their sum, random)` takes on seeing it."""
    random, level, total, actions, levels = np.random.default_rng(0), 0.5, 0, [0.0] * dead_time, []
    for _ in range(rows):
        levels.append(level)
        actions.append(law(level, total := total + level, random))
        level += actions[-1 - dead_time] + random.normal(0, noise)
    return pd.DataFrame({"obs": levels, "action": actions[dead_time:]})


def test_a_log_whose_actions_led_to_their_rows_is_refused_and_a_key_shifts_it():
    right = controlled(lambda level, _, random: -0.5 * level + random.normal(0, 0.25), 0).assign(reward=np.arange(600))
    logged = right.assign(action=right.action.shift(fill_value=0), reward=right.reward.shift(fill_value=0))
    with pytest.raises(DataError, match=r"data.action_shift=1.*data.action_shift=0"):
        rlx.load_dataset(logged)
    for frame in (logged, logged.assign(action=right.action.shift())):
        mended = rlx.load_dataset(frame, {"data.action_shift": 1})
        for array in ("observations", "actions", "next_observations", "rewards"):
            np.testing.assert_array_equal(getattr(mended, array), getattr(rlx.load_dataset(right), array))
    assert len(rlx.load_dataset(logged, {"data.action_shift": 0})) == 599


@pytest.mark.parametrize("dead_time", [0, 2])
@pytest.mark.parametrize(
    "law",
    [
        lambda level, total, random: -0.2 * level,
        lambda level, total, random: -0.2 * level + random.normal(0, 0.005),
        lambda level, total, random: -0.3 * level - 0.03 * total,
        lambda level, total, random: -0.3 * level - 0.03 * total + random.normal(0, 0.01),
        lambda level, total, random: -0.05 * np.sign(level),
    ],
)
def test_a_controller_that_answers_each_reading_is_not_taken_for_a_shift(law, dead_time):
    warnings = rlx.load_dataset(controlled(law, 0.1, dead_time)).info.warnings
    assert not [text for text in warnings if "action_shift" in text]
