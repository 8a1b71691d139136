"""The layouts of robot labs and benchmarks. Each holds three episodes, whose readings are 100 e + step."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import rlx
from rlx.core.errors import DataError
from tests.support.logs import load, npz

EPISODE, STEP = np.repeat(np.arange(3), 10), np.tile(np.arange(10), 3)
READINGS, ACTIONS = (100.0 * EPISODE + STEP)[:, None], np.cos(np.arange(30))[:, None]


def check(dataset, steps, terminals=()):
    """Each episode has its first so many steps, and `terminals` are the readings from which one ends."""
    counts = np.broadcast_to(steps, 3)
    kept = np.repeat(counts, 10) > STEP
    assert dataset.observations[:, 0].tolist() == READINGS[kept, 0].tolist()
    np.testing.assert_allclose(dataset.actions, ACTIONS[kept], rtol=1e-6)
    assert np.diff(dataset.episode_starts).tolist() == counts.tolist()
    assert dataset.observations[dataset.terminals, 0].tolist() == list(terminals)
    assert (dataset.next_observations - dataset.observations)[~dataset.terminals, 0].tolist() == [1] * (
        kept.sum() - len(terminals)
    )


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot(version):
    rows = pd.DataFrame({
        "observation.state": list(READINGS), "observation.effort": list(-READINGS), "action": list(ACTIONS),
        "observation.images.top": [{"bytes": b"png", "path": "a.png"}] * 30, "next.reward": STEP * 1.0,
        "next.done": STEP == 9, "next.success": STEP == 9, "timestamp": STEP / 30, "frame_index": STEP,
        "episode_index": EPISODE, "index": range(30), "task_index": 0,
    })  # fmt: skip
    for folder in ("data/chunk-000", "meta/episodes"):
        Path("arm", folder).mkdir(parents=True)
    info = {"codebase_version": version, "features": {"observation.images.top": {"dtype": "image"}}}
    Path("arm/meta/info.json").write_text(json.dumps(info))
    Path("arm/meta/episodes.jsonl").write_text('{"episode_index": 0, "length": 10}')
    pd.DataFrame({"length": [10] * 3}).to_parquet("arm/meta/episodes/file-000.parquet")
    for number, part in rows.groupby("episode_index") if version == "v2.1" else [(0, rows)]:
        part.to_parquet(f"arm/data/chunk-000/episode_{number:06}.parquet", index=False)
    check(dataset := load("arm"), 9)
    assert dataset.spaces.observation_names == ("observation.state[0]", "observation.effort[0]")
    assert (dataset.return_mean, dataset.info.format) == (45, f"LeRobot {version}")


def test_robomimic():
    with h5py.File("demos.hdf5", "w") as file:
        for episode, number in enumerate((0, 2, 10)):
            rows, success = episode == EPISODE, (STEP[:10] > 6) & (episode > 0)
            demo = {"actions": ACTIONS[rows], "rewards": success * 1.0, "dones": success | (STEP[:10] == 9)}
            demo |= {"obs/pos": READINGS[rows], "next_obs/pos": READINGS[rows] + 1, "states": np.zeros((10, 9))}
            demo |= {"obs/camera": np.zeros((10, 8, 8, 3), np.uint8)}
            file.update({f"data/demo_{number}/{name}": array for name, array in demo.items()})
        file["mask/train"] = [b"demo_0"]
    check(dataset := load("demos.hdf5"), 10, [109, 209])
    assert (dataset.return_mean, dataset.frames) == (2, None)
    assert [text.partition(". ")[0] for text in dataset.info.warnings] == ["The images camera are not used"]


@pytest.mark.parametrize(
    ("arrays", "steps", "terminals"),
    [
        pytest.param({"terminals": STEP == 9}, 9, [], id="OGBench"),
        pytest.param({"terminals": STEP >= 8, "valids": STEP < 9}, 9, [], id="OGBench, compact"),
        pytest.param(
            {"next_obs": READINGS + 1, "terminals": STEP == 9, "masks": (READINGS[:, 0] < 107) | (EPISODE == 2)},
            [10, 8, 10], [107], id="OGBench, one task",
        ),
        pytest.param(
            {"next_obs": READINGS + 1, "dones_float": (STEP == 9) * 1.0, "masks": READINGS[:, 0] != 109},
            10, [109], id="jaxrl",
        ),
        pytest.param(
            {"is_first": STEP == 0, "is_last": STEP == 9, "is_terminal": READINGS[:, 0] == 109}, 9, [108], id="RLDS"
        ),
        pytest.param({"next_obs": READINGS + 1, "done": READINGS < 0, "index": [0, 10, 20]}, 10, [], id="NeoRL"),
    ],
)  # fmt: skip
def test_named_arrays(arrays, steps, terminals):
    check(load(npz(observations=READINGS, actions=ACTIONS, **arrays)), steps, terminals)


def test_ogbench_episodes_of_any_length_are_only_cut():
    dataset = load(npz(observations=READINGS[3:], actions=ACTIONS[3:], terminals=STEP[3:] == 9, qpos=READINGS[3:]))
    assert (len(dataset), dataset.terminals.sum()) == (24, 0)


def test_dsrl():
    flags = {"terminals": READINGS == 109, "timeouts": STEP == 9, "costs": (STEP[:, None] == 3) * 2.0}
    dataset = load(npz(observations=READINGS, next_observations=READINGS + 1, actions=ACTIONS, **flags))
    check(dataset, 10, [109])
    assert dataset.costs.sum() == 6


def test_ids_that_take_turns():
    order = np.argsort(STEP, kind="stable")
    check(load(npz(obs=READINGS[order], actions=ACTIONS[order], episode_ids=EPISODE[order])), 9)


def test_arrays_of_episode_step_and_column():
    arrays = {"obs": READINGS.reshape(3, 10, 1), "actions": ACTIONS.reshape(3, 10, 1)}
    check(load(npz(**arrays)), 9)
    check(load(npz(**arrays, rewards=np.ones((3, 10)), terminals=READINGS.reshape(3, 10) == 109)), [9, 10, 9], [109])
    check(load(npz(obs=arrays["obs"], actions=ACTIONS.reshape(3, 10)[:, :9])), 9)
    check(load(npz(**arrays, lengths=[10, 4, 7])), [9, 3, 6])
    padded = {name: array * (np.arange(10) < np.array([[10], [4], [7]]))[..., None] for name, array in arrays.items()}
    check(rlx.load_dataset(padded), [9, 3, 6])
    check(rlx.load_dataset({name: array.swapaxes(0, 1) for name, array in arrays.items()}), 9)
    with pytest.raises(DataError, match="3 episodes of 10 steps"):
        load(npz(**arrays, rewards=np.ones((3, 7))))


def test_many_batches_of_one_recipe_are_not_taken_for_environments_side_by_side():
    readings = np.arange(20.0)[None, :, None] + np.random.default_rng(0).normal(0, 0.01, (100, 20, 1))
    assert rlx.load_dataset({"obs": readings, "actions": np.cos(readings)}).episodes == 100
