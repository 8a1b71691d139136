"""RLlib's recordings."""

import base64
import gzip
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.harness import ROOT
from benchmarks.harness.commands import finish
from rlx.core.errors import DataError
from rlx.core.spaces import Part
from tests.support.logs import load, pairs


def walk(states, id="a", *, ended=True):
    """The rows of an episode that goes through these states."""
    last = len(states) - 2
    return [
        {
            "eps_id": id,
            "obs": [float(states[step])],
            "new_obs": [float(states[step + 1])],
            "actions": [0.5],
            "rewards": 1.0,
            "terminateds": ended and step == last,
        }
        for step in range(last + 1)
    ]


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), "log.parquet")
    return "log.parquet"


def batch(rows):
    return {"type": "SampleBatch", **{name: [row[name] for row in rows] for name in rows[0]}}


@given(st.lists(st.integers(0, 3), min_size=2, max_size=12), st.booleans(), st.randoms(use_true_random=False))
def test_shuffled_steps_are_chained_even_where_states_recur(states, ended, random):
    rows = walk(states, ended=ended)
    dataset = load(parquet(random.sample(rows, len(rows))))
    assert dataset.episodes == 1
    assert sorted(pairs(dataset)) == sorted((*row["obs"], *row["new_obs"], row["terminateds"]) for row in rows)
    assert (dataset.observations[1:] == dataset.next_observations[:-1]).all()


@pytest.mark.parametrize(
    ("rows", "starts", "warning"),
    [
        (walk([5, 6, 7]) + walk([0, 1], ended=False), [0, 2, 3], "do not join up"),
        (walk([0, 1], ended=False) + walk([0, 1, 2]) * 2, [0, 2], "3 steps were recorded more than once"),
        ([{k: v for k, v in row.items() if k != "eps_id"} for row in walk([0, 1, 2, 3])[::2]], [0, 1, 2], "no eps_id"),
    ],
)
def test_gaps_and_repeats_are_reported(rows, starts, warning):
    dataset = load(parquet(rows))
    assert sorted(np.diff(dataset.episode_starts)) == sorted(np.diff(starts))
    assert any(warning in text for text in dataset.info.warnings)


def test_json_episodes_run_across_lines_and_files():
    first, second = walk([0, 1, 2, 3], 7), walk([10, 11, 12], 3, ended=False)
    for row in first + second:
        row["dones"] = row.pop("terminateds")
    Path("out").mkdir()
    Path("out/a.json").write_text(f"{json.dumps(batch(first[:1] + second[:1]))}\n{json.dumps(batch(first[1:2]))}\n")
    wrapped = {"type": "MultiAgentBatch", "policy_batches": {"default_policy": batch(second[1:] + first[2:])}}
    Path("out/b.json.gz").write_bytes(gzip.compress(json.dumps(wrapped).encode()))
    Path("out/c.json").touch()
    dataset = load("out")
    assert pairs(dataset) == [(0, 1, 0), (1, 2, 0), (2, 3, 1), (10, 11, 0), (11, 12, 0)]
    assert dataset.episode_returns.tolist() == [3, 2]
    Path("out/a.json").write_bytes(Path("out/a.json").read_bytes()[:-9])
    with pytest.raises(DataError, match=r"a\.json, line 2, cannot be read, and may be cut off"):
        load("out")


def test_json_without_new_obs_is_paired_by_step_number():
    rows = [{**row, "t": step, "new_obs": None} for step, row in enumerate(walk([0, 1, 2, 3], ended=False))]
    columns = {name: values for name, values in batch(rows[::-1]).items() if name != "new_obs"}
    Path("log.json").write_text(json.dumps(columns))
    assert pairs(load("log.json")) == [(0, 1, 0), (1, 2, 0)]


def test_packed_columns_are_refused():
    rows = [{**row, "obs": base64.b64encode(pickle.dumps(row["obs"])).decode()} for row in walk([0, 1])]
    with pytest.raises(DataError, match=r"obs is stored as a pickle.*output_compress_columns=\[\]"):
        load(parquet(rows))


def test_with_column_keys_it_is_a_table():
    rows = [{"obs": float(step), "new_obs": 9.0, "actions": 0.5, "level": step + 0.25} for step in range(3)]
    assert load(parquet(rows)).info.format == "RLlib Parquet"
    keys = {"observations": ("level",), "actions": ("actions",), "next_observations": ("none",)}
    assert load("log.parquet", **keys).observations[0, 0] == 0.25


def tensors(rows, metadata):
    table = pa.Table.from_pylist(rows)
    extension = {"ARROW:extension:name": "rlx.test_tensor", "ARROW:extension:metadata": metadata}
    schema = table.schema.set(1, table.schema.field("obs").with_metadata(extension))
    pq.write_table(pa.Table.from_pylist(rows, schema), "log.parquet")
    return "log.parquet"


def test_extension_metadata_never_reaches_a_registered_type():
    seen = []

    class Tensor(pa.ExtensionType):
        def __init__(self):
            super().__init__(pa.list_(pa.float64()), "rlx.test_tensor")

        def __arrow_ext_serialize__(self):
            return b""

        @classmethod
        def __arrow_ext_deserialize__(cls, storage_type, serialized):
            seen.append(serialized)
            return cls()

    path = tensors(walk([0, 1]), pickle.dumps((1,)))
    pa.register_extension_type(Tensor())
    try:
        assert (pairs(load(path)), seen) == ([(0, 1, True)], [])
        pq.read_schema(path)
        assert seen
    finally:
        pa.unregister_extension_type("rlx.test_tensor")


def test_image_tensors_are_refused():
    with pytest.raises(DataError, match="images"):
        load(tensors([{**row, "obs": [0.0] * 12} for row in walk([0, 1])], "[2, 2, 3]"))


def packed(*states):
    import msgpack
    import msgpack_numpy

    return parquet([{"item": msgpack.packb(state, default=msgpack_numpy.encode)} for state in states])


def chunk(observations, start, lookback, ended):
    def buffer(data):
        return {"data": data, "lookback": lookback, "finalized": isinstance(data, np.ndarray), "space": None}

    steps = len(observations) - 1
    return {
        "id_": "a",
        "t_started": start,
        "observations": buffer(observations),
        "actions": buffer([np.float32([0.5])] * steps),
        "rewards": buffer([1.0] * steps),
        "infos": buffer(np.array([{}] * steps)),
        "is_terminated": ended,
        "is_truncated": False,
    }


def test_chunks_of_an_episode_are_joined_without_their_lookback():
    states = np.arange(5, dtype=np.float32)[:, None]
    dataset = load(packed(chunk(states[1:], 2, 1, True), chunk(list(states[:3]), 0, 0, False)))
    assert (pairs(dataset), dataset.episodes) == ([(0, 1, 0), (1, 2, 0), (2, 3, 0), (3, 4, 1)], 1)
    with pytest.raises(DataError, match="observations is stored as a pickle"):
        load(packed(chunk(states.astype(object), 0, 0, True)))


def test_an_episodes_spaces_give_the_layout():
    state = chunk([(step, {"x": np.float32([step / 2])}) for step in range(3)], 0, 0, True)
    parts = [{"space": "discrete", "n": 3, "start": 0}, {"space": "dict", "spaces": {"x": {"space": "box"}}}]
    dataset = load(packed({**state, "_observation_space": {"space": "tuple", "spaces": parts}}))
    assert dataset.spaces.layout == (Part((0,), (), (0, 3)), Part((1, "x"), (1,)))
    assert dataset.next_observations.tolist() == [[0, 1, 0, 0.5], [0, 0, 1, 1]]


@pytest.mark.slow
def test_recordings_by_rllib_itself():
    script = [sys.executable, str(ROOT / "tests/fixtures/record_rllib.py")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    done = finish(subprocess.Popen(script, text=True, start_new_session=True, **pipes))
    assert done.status == 0, done.err
    for name in ("columns", "episodes", "json"):
        dataset, sampled = (
            load(name, rescale_actions="none", time_limit="none"),
            json.loads(Path(f"{name}.expected").read_text()),
        )
        spans = map(slice, dataset.episode_starts[:-1], dataset.episode_starts[1:])
        read = [
            [*(getattr(dataset, array)[span].tolist() for array in ("observations", "actions", "terminals"))]
            for span in spans
        ]
        assert sorted(read) == sorted(sampled), name
        assert dataset.spaces.discrete == (name != "episodes")
    with pytest.raises(DataError, match=r"normalize_actions.*data.rescale_actions=\[-2.0, 2.0\]"):
        load("episodes")
    recorded, torques = (load("episodes", rescale_actions=scale).actions for scale in ("none", (-2, 2)))
    np.testing.assert_allclose(torques, 2 * recorded.clip(-1, 1), atol=1e-6)
    assert load("flattened").observations[0].tolist().count(1) == 3
    with pytest.raises(DataError, match="pickle"):
        load("packed")
