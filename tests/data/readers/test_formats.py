"""Minari, HDF5 and .npz files, and what is refused."""

import json
import pickle
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium import spaces

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli
from benchmarks.harness.samples import SMALL, write_hdf5
from rlx.core.errors import DataError
from rlx.core.spaces import Part
from rlx.data.readers.arrays import Columns
from rlx.data.readers.flat import flat_log
from rlx.data.settings import ReadingSettings
from tests.support.logs import box, column, episode, load, npz, pairs

STORAGES = ["hdf5", "arrow", "parquet"]


@pytest.mark.parametrize(
    ("name", "episodes", "transitions", "mean_return", "discrete"),
    [
        ("minari/D4RL/door/human-v2", 25, 6729, 802.8, False),
        ("d3rlpy/pendulum_v1.1.0.h5", 500, 99000, -180.5, False),
        ("d3rlpy/pendulum_random_v1.1.0.h5", 500, 99000, -1223.6, False),
        ("d3rlpy/cartpole_v1.1.0.h5", 1582, 99866 - 1582, 63.1, True),
        ("rllib/cartpole-large.json", 21, 4137, 197.0, True),
        ("npz/hopper-v4-expert.npz", 2, 2000, 3717.5, False),
        ("npz/halfcheetah-v4-expert.npz", 2, 2000, 4034.8, False),
        ("npz/imitation-pendulum.npz", 56, 11200, -189.4, False),
    ],
)
def test_other_peoples_data(shared_data, name, episodes, transitions, mean_return, discrete):
    dataset = load(shared_data / name)
    assert (dataset.episodes, len(dataset), dataset.spaces.discrete) == (episodes, transitions, discrete)
    assert dataset.return_mean == pytest.approx(mean_return, abs=0.051)


def test_moab_is_refused_for_its_pickles(shared_data):
    with pytest.raises(DataError, match=r"obs is stored as a pickle.*output_compress_columns"):
        load(shared_data / "rllib/moab.json")


def test_one_dataset_in_every_format_is_the_same(save_minari, monkeypatch):
    import pyarrow as pa
    import pyarrow.parquet as pq

    monkeypatch.setattr("rlx.data.chunks.CHUNK_VALUES", 4)
    random = np.random.default_rng(0)
    states = [random.normal(size=(size, 2)).astype(np.float32) for size in (4, 5)]
    actions, rewards = random.normal(size=(7, 1)).astype(np.float32), random.normal(size=7).astype(np.float32)
    observations, following = np.vstack([s[:-1] for s in states]), np.vstack([s[1:] for s in states])
    terminals, timeouts, ids = np.arange(7) == 2, np.arange(7) == 6, np.repeat([5, 9], [3, 4])
    steps = {"actions": actions, "rewards": rewards, "terminations": terminals, "truncations": timeouts}
    episodes = [
        {"observations": state, **{name: array[ids == id] for name, array in steps.items()}}
        for state, id in zip(states, (5, 9), strict=True)
    ]
    paths = [save_minari(episodes, box(2), storage=storage) for storage in STORAGES]
    paths.append(write_hdf5("d4rl.hdf5", observations=observations, next_observations=following, **steps))
    paths.append(npz(Obs=observations, ACTS=actions, Rew=rewards, nextState=following, done=terminals, Episode_ID=ids))
    np.savez("imitation.npz", obs=np.vstack(states), acts=actions, rews=rewards, indices=[3], terminal=[True, False])
    columns = {"obs": observations, "new_obs": following, "actions": actions, "rewards": rewards, "eps_id": ids}
    columns = {name: array.tolist() for name, array in columns.items()}
    columns |= {"terminateds": terminals.tolist(), "truncateds": timeouts.tolist()}
    Path("batch.json").write_text(json.dumps({"type": "SampleBatch", **columns}))
    pq.write_table(pa.table(columns).take([2, 5, 0, 6, 3, 1, 4]), "columns.parquet")

    datasets = [load(path) for path in (*paths, "imitation.npz", "batch.json", "columns.parquet")]
    for dataset in datasets:
        np.testing.assert_array_equal(dataset.observations, observations, strict=True)
        np.testing.assert_array_equal(dataset.next_observations, following, strict=True)
        np.testing.assert_array_equal(dataset.actions, actions, strict=True)
        np.testing.assert_array_equal(dataset.rewards, rewards, strict=True)
        np.testing.assert_array_equal(dataset.terminals, terminals, strict=True)
        assert dataset.episode_starts.tolist() == [0, 3, 7]
    assert len({dataset.fingerprint for dataset in datasets}) == 1


def test_four_observations_and_a_time_limit_give_three_transitions(save_minari):
    steps = episode(column(0, 1, 2, 3), 3)
    for path in (save_minari([steps], box(1)), npz(**steps), write_hdf5("log.h5", **steps)):
        assert pairs(load(path)) == [(0, 1, False), (1, 2, False), (2, 3, False)]


@pytest.mark.parametrize("storage", STORAGES)
def test_minari_dictionaries_tuples_and_discrete_spaces(save_minari, storage):
    space = spaces.Dict([("z", spaces.Tuple([spaces.Discrete(3, start=1), box(2, 1)])), ("a", box(1))])
    observations = {"z": (np.array([1, 3, 2]), np.arange(6, dtype=np.float32).reshape(3, 2, 1)), "a": column(7, 8, 9)}
    steps = episode(observations, 2, actions=np.array([-1, 1]))
    dataset = load(save_minari([steps], space, spaces.Discrete(4, start=-1), storage))
    assert dataset.spaces.layout == (Part(("a",), (1,)), Part(("z", 0), (), (1, 3)), Part(("z", 1), (2, 1)))
    assert dataset.observations.tolist() == [[7, 1, 0, 0, 0, 1], [8, 0, 0, 1, 2, 3]]
    assert dataset.next_observations[-1].tolist() == [9, 0, 1, 0, 4, 5]
    assert (dataset.actions.tolist(), dataset.spaces.action_values) == ([[-1], [1]], (-1, 0, 1, 2))


def test_a_long_arrow_episode_stays_one_episode(save_minari):
    episodes = [episode(column(*range(40_001)), 40_000), episode(column(0, 1), 1)]
    dataset = load(save_minari(episodes, box(1), storage="arrow"))
    assert dataset.episode_starts.tolist() == [0, 40_000, 40_001]
    assert (dataset.next_observations - dataset.observations == 1).all()


@pytest.mark.parametrize(
    ("observations", "fields", "expected"),
    [
        ((0, 1, 100, 101, 102), {"truncations": [0, 1, 0, 1]}, [(0, 1, 0), (100, 101, 0), (101, 102, 0)]),
        ((0, 1, 2, 100, 101), {"truncations": [0, 0, 1, 1]}, [(0, 1, 0), (1, 2, 0), (100, 101, 0)]),
        ((0, 1, 100, 101, 102), {"terminations": [0, 1, 0, 0]}, [(0, 1, 0), (1, 1, 1), (100, 101, 0), (101, 102, 0)]),
        (
            (0, 1, 2, 100, 101),
            {"terminations": [0, 1, 0, 0], "rewards": [1, 1, 0, 1]},
            [(0, 1, 0), (1, 1, 1), (100, 101, 0)],
        ),
    ],
)
def test_no_transition_crosses_a_reset_inside_a_minari_episode(save_minari, observations, fields, expected):
    dataset = load(save_minari([episode(column(*observations), 4, **fields)], box(1)))
    assert (pairs(dataset), dataset.episodes) == (expected, 2)
    assert any("in the middle of episodes" in warning for warning in dataset.info.warnings)


def test_precision_is_the_sources(save_minari, tmp_path):
    values = 1e6 + np.arange(4.0)[:, None] / 1000
    assert (
        load(save_minari([episode(values, 3)], box(1, dtype=np.float64))).observations.tolist() == values[:3].tolist()
    )
    columns = Columns(tmp_path)
    for name, rows in [("narrow", column(1)), ("widened", np.array([1])), ("widened", np.array([0.1]))]:
        columns.append(name, rows)
    arrays = columns.finish()
    assert (arrays["narrow"].dtype, arrays["widened"].tolist()) == (np.float32, [[1], [0.1]])


def test_files_written_by_d3rlpy():
    vectors, tuples = (load(ROOT / "tests/fixtures" / f"d3rlpy-{name}.h5") for name in ("vectors", "tuples"))
    for dataset in (vectors, tuples):
        assert pairs(dataset) == [(0, 1, 0), (1, 2, 0), (2, 2, 1), (3, 4, 0), (4, 5, 0), (5, 6, 0)]
        assert dataset.episode_returns.tolist() == [3, 18]
    assert (vectors.actions[1, 0], vectors.spaces.discrete) == (0.125, False)
    assert tuples.spaces.layout == (Part((0,), (2,)), Part((1,), (1,)))
    assert (tuples.observations[2].tolist(), tuples.spaces.action_values) == ([2, -2, 20], (0, 1, 2))


def test_dictionaries_in_flat_files_go_in_sorted_order():
    parts = {"speed": column(1, 2, 3), "angle": np.array([4.0, 5, 6])}
    named = {f"obs/{key}": value for key, value in parts.items()}
    with h5py.File("log.h5", "w", track_order=True) as file:
        file.update({**named, "actions": column(0, 0.5)})
    for dataset in (load("log.h5"), load(npz(**named, actions=column(0, 0.5)))):
        assert dataset.spaces.layout == (Part(("angle",), ()), Part(("speed",), (1,)))
        assert dataset.next_observations.tolist() == [[5, 2], [6, 3]]
    assert flat_log({"obs": parts, "actions": [0, 1, 0]}, "arrays", ReadingSettings(), Path()).observations[
        :1
    ].tolist() == [[4, 1]]


@pytest.mark.parametrize(
    ("marks", "ends", "terminals", "warning"),
    [
        ({"terminals": [0, 1, 1, 0, 1]}, [1, 2, 4], [1, 2, 4], None),
        ({"terminals": [0, 1, 1, 0, 1], "episode": list("aaabb")}, [2, 4], [1, 2, 4], None),
        ({"terminated": [0, 0, 0, 0, 1], "truncated": [0, 1, 0, 0, 1]}, [1, 4], [4], None),
        ({"dones": [0, 1, 0, 0, 1], "timeouts": [0, 1, 0, 0, 0]}, [1, 4], [4], None),
        ({"episode_starts": [1, 0, 0, 1, 0]}, [2, 4], [], None),
        ({"episode_ids": [0, 0, 1, 0, 0]}, [1, 3, 4], [], "come back"),
        ({"dones": [0, 1, 0, 0, 1], "terminals": [0, 1, 0, 0, 0]}, [1, 4], [1], None),
        ({}, [], [], "no end flags"),
    ],
)
def test_where_flat_episodes_end(marks, ends, terminals, warning):
    log = flat_log({"states": np.zeros((5, 2)), "action": np.zeros(5), **marks}, "arrays", ReadingSettings(), Path())
    assert (np.flatnonzero(log.ends).tolist(), np.flatnonzero(log.terminals).tolist()) == (ends, terminals)
    assert [warning in text for text in log.warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"states": np.zeros(3)}, "ambiguous: both obs and states"),
        ({"terminated": np.zeros(3), "Terminals": np.zeros(3)}, "ambiguous: both terminated and Terminals"),
        ({"obs": np.zeros((3, 8, 8, 3))}, "images.*Save them as uint8"),
        ({"obs": np.array([{"a": 1}] * 3)}, "pickle.*observations/position"),
        ({"episode": np.array([None] * 3)}, "episode is stored as a pickle"),
        ({"obs": np.zeros((3, 5000))}, "5,000 columns wide"),
        ({"obs": np.zeros(4), "terminals": [1, 0, 1]}, "exactly one more in each episode"),
        ({"indices": [7]}, "rising rows"),
    ],
)
def test_faulty_archives_are_refused(arrays, message):
    with pytest.raises(DataError, match=message):
        load(npz(**{"obs": np.zeros((3, 2)), "acts": np.zeros(3), **arrays}))


def test_size_is_checked_before_anything_is_read():
    with h5py.File("huge.h5", "w") as file:
        for name in ("observations", "actions", "terminals"):
            file.create_dataset(name, shape=(10**10, 1), dtype="f4", chunks=True)
    with pytest.raises(DataError, match="10,000,000,000 rows"):
        load("huge.h5")


@pytest.mark.parametrize("name", ["log.pkl", "log.PICKLE", "log.pt", "log.pkl.gz"])
def test_pickle_files_are_refused(name):
    Path(name).write_bytes(pickle.dumps({}))
    with pytest.raises(DataError, match=r"pickle can run any code.*numpy\.savez"):
        load(name)


def test_cut_off_files_are_named_as_such(save_minari):
    steps = episode(column(0, 1, 2, 3), 3)
    hdf5, arrow, parquet = (save_minari([steps], box(1), storage=storage) for storage in STORAGES)
    for path, file in [
        (npz(**steps), "log.npz"),
        (write_hdf5("log.h5", **steps), "log.h5"),
        (hdf5, hdf5 / "data/main_data.hdf5"),
        (hdf5, hdf5 / "data/metadata.json"),
        (arrow, arrow / "data/0/part-0.arrow"),
        (parquet, parquet / "data/0/part-0.parquet"),
    ]:
        whole = Path(file).read_bytes()
        for size in (0, len(whole) // 2):
            Path(file).write_bytes(whole[:size])
            with pytest.raises(DataError, match="cut off or damaged"):
                load(path)


def test_folders(save_minari):
    steps = episode(column(0, 1, 2, 3), 3)
    Path("logs").mkdir()
    Path("logs/README.md").write_text("Notes")
    with pytest.raises(DataError, match="holds no file in a format"):
        load("logs")
    np.savez("logs/a.npz", **steps)
    assert len(load("logs")) == 3
    np.savez("logs/b.npz", **steps)
    with pytest.raises(DataError, match=r"2 NumPy files.*data\.mix"):
        load("logs")
    write_hdf5("logs/c.h5", **steps)
    with pytest.raises(DataError, match=r"mixes formats: NumPy \(a.npz\), HDF5 \(c.h5\)"):
        load("logs")
    with pytest.raises(DataError, match=r"holds Minari datasets.*hdf5-v0"):
        load(save_minari([steps], box(1)).parent)


def test_column_keys_are_refused_on_what_is_not_a_table():
    with pytest.raises(DataError, match=r"Only a table takes data\.reward"):
        load(npz(**episode(column(0, 1), 1)), reward=0)


class TwoKeys(gymnasium.Env):
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, keys):
        self.observation_space = spaces.Dict([(key, box(1)) for key in keys])

    def reset(self, *, seed=None, options=None):
        self.state = {"a": np.float32([0.5]), "b": np.float32([-2])}
        return {key: self.state[key] for key in self.observation_space.spaces}, {}

    def step(self, action):
        self.state["a"] = self.state["a"] + np.float32(action)
        return {key: self.state[key] for key in self.observation_space.spaces}, float(action[0]), False, False, {}


def test_the_order_of_an_observations_keys_changes_nothing(save_minari):
    random = np.random.default_rng(0)
    observations = {key: random.normal(size=(41, 1)).astype(np.float32) for key in "ba"}
    path = save_minari([episode(observations, 40)], TwoKeys("ba").observation_space, TwoKeys.action_space)
    rlx.train("bc", path, {**SMALL, "train.total_train_steps": 2}, out="run")
    policy = rlx.load_policy("run")
    action = policy.act({"a": [0.5], "b": [-2]})
    assert policy.act({"b": [-2], "a": [0.5]}) == action != policy.act({"a": [-2], "b": [0.5]})
    returns = []
    for keys in ("ab", "ba"):
        gymnasium.register(f"TwoKeys{keys}-v0", TwoKeys, max_episode_steps=3, kwargs={"keys": keys})
        returns.append(
            cli("evaluate", "run", f"--env.external.env_name=TwoKeys{keys}-v0", "--json").json["members"][0]["returns"]
        )
    assert returns[0] == returns[1]
