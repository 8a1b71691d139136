"""RLlib's recordings: Parquet with a row for each step or (in msgpack) each episode, and the older JSON batches."""

import base64
import dataclasses
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Part
from rlx.data.dataset import Metadata, check_size
from rlx.data.readers.arrays import Flattened, Tree, leaves, map_tree
from rlx.data.readers.arrow import open_parquet, tensor_shape, to_numpy
from rlx.data.readers.log import Log, damage_reported, pickle_refused
from rlx.data.readers.rllib_steps import IDS, NUMBERS, Steps, packed_refused, stacked

_PICKLED = object()
"""Stands for an array of objects, which is left packed."""
_BATCH = re.compile(rb'"type"\s*:\s*"(Sample|MultiAgent)Batch"')


def kind_of(path: Path) -> str | None:
    """Which of RLlib's two forms a file has, if either."""
    if path.suffix.lower() not in (".parquet", ".pq"):
        return None
    schema = open_parquet(path).schema_arrow
    if schema.names == ["item"] and "binary" in str(schema.types[0]):
        return "RLlib episodes"
    return "RLlib columns" if {"obs", "actions", "new_obs"} <= set(schema.names) else None


def read_columns(files: list[Path], scratch: Path) -> Log:
    check_size(rows=sum(open_parquet(path).metadata.num_rows for path in files))
    steps = Steps(scratch)
    for path in files:
        with damage_reported(path.name):
            file = open_parquet(path)
            names = [name for name in (*NUMBERS, *IDS) if name in file.schema_arrow.names]
            shape = tensor_shape(file, "obs")
            for batch in file.iter_batches(batch_size=4096, columns=names):
                arrays = {name: to_numpy(name, batch[name]) for name in names}
                if shape:
                    arrays["obs"] = arrays["obs"].reshape(batch.num_rows, *shape)
                steps.add(arrays, path.name)
    return steps.log("RLlib Parquet", in_order=False)


def read_episodes(files: list[Path], scratch: Path) -> Log:
    steps = Steps(scratch)
    action_space: dict[str, Any] = {}
    for path in files:
        with damage_reported(path.name):
            for state in _states(path):
                action_space = _space(state, "action") or action_space
                _add_chunk(steps, state, path.name)
    values = None
    if action_space.get("space") == "discrete":
        values = tuple(float(action_space.get("start", 0) + offset) for offset in range(action_space["n"]))
    discrete = values is not None if action_space else None
    log = steps.log("RLlib episodes", in_order=False, action_values=values, discrete=discrete)
    if action_space.get("space") == "box":
        low, high = (
            np.load(io.BytesIO(zlib.decompress(base64.b64decode(action_space[end])))) for end in ("low", "high")
        )
        if np.isfinite([low, high]).all():
            log.metadata = Metadata(action_bounds=(tuple(low.ravel().tolist()), tuple(high.ravel().tolist())))
        else:  # RLlib scales only to finite bounds
            log.maybe_normalised = False
    return log


def _states(path: Path) -> Iterator[dict[str, Any]]:
    import msgpack

    for batch in open_parquet(path).iter_batches(batch_size=16):
        for item in batch["item"]:
            yield msgpack.unpackb(item.as_py(), object_hook=_decode, strict_map_key=False)


def _decode(item: dict[Any, Any]) -> Any:
    """An array or a number in msgpack_numpy's encoding. That package's own decoder unpickles."""
    if b"nd" not in item:
        return item
    if item.get(b"kind"):
        return _PICKLED
    values = np.frombuffer(item[b"data"], dtype=item[b"type"])
    return values.reshape(item[b"shape"]) if item[b"nd"] else values[0]


def _space(state: dict[str, Any], name: str) -> dict[str, Any] | None:
    return state.get(f"_{name}_space") or state[f"{name}s"].get("space")


def _sequence(state: dict[str, Any], name: str, space: dict[str, Any] | None = None) -> Tree:
    """One of an episode's buffers, less the entries that it repeats from the chunk before."""
    buffer = state[name]
    data = buffer["data"]
    tree = map_tree(np.asarray, _tuples(data)) if buffer["finalized"] or data is _PICKLED else stacked(data, space)
    if any(array.dtype.hasobject and any(item is _PICKLED for item in array.flat) for _, array in leaves(tree)):
        raise pickle_refused(f"The array of {name}", "Record them as arrays of numbers, not of Python objects.")
    return map_tree(lambda array: array[buffer["lookback"] :], tree)


def _tuples(data: Any) -> Tree:
    """msgpack gives tuples back as lists."""
    if isinstance(data, dict):
        return {key: _tuples(item) for key, item in data.items()}
    return tuple(map(_tuples, data)) if isinstance(data, list) else data


def _declared(part: Part, space: Any) -> Part:
    """The part, as one-hot columns if its space is discrete."""
    for key in part.path:
        space = space["spaces"][key]
    if space["space"] != "discrete" or part.size != 1:  # a connector may have made it one-hot already
        return part
    return dataclasses.replace(part, shape=(), choices=(int(space.get("start", 0)), int(space["n"])))


def _add_chunk(steps: Steps, state: dict[str, Any], where: str) -> None:
    rewards = _sequence(state, "rewards")
    if not (count := len(rewards)):
        return
    space = _space(state, "observation")
    observations = _sequence(state, "observations", space)
    if steps.layout is None and space:
        steps.layout = tuple(_declared(part, space) for part in Flattened(observations).layout)
    last = np.arange(count) == count - 1
    batch = {
        "eps_id": np.full(count, state["id_"]),
        "t": np.arange(count) + state.get("t_started", 0),
        "obs": map_tree(lambda array: array[:-1], observations),
        "new_obs": map_tree(lambda array: array[1:], observations),
        "actions": _sequence(state, "actions", _space(state, "action")),
        "rewards": rewards,
        "terminateds": last & bool(state["is_terminated"]),
        "truncateds": last & bool(state["is_truncated"]),
    }
    steps.add(batch, where)


def holds_batches(file: Path) -> bool:
    if not file.name.lower().removesuffix(".gz").endswith((".json", ".jsonl")):
        return False
    with _open(file) as lines:
        return _BATCH.search(lines.read(2**16)) is not None


def read_json(files: list[Path], scratch: Path) -> Log:
    steps = Steps(scratch)
    policies: set[str] = set()
    for file in files:
        with damage_reported(file.name), _open(file) as lines:
            for number, line in enumerate(lines, start=1):
                if not line.strip():
                    continue
                where = f"{file.name}, line {number},"
                with damage_reported(where):
                    record = json.loads(line)
                    batches = record.get("policy_batches", {"default_policy": record})
                    policies.update(batches)
                    if len(policies) > 1:
                        listed = ", ".join(sorted(policies))
                        raise DataError(f"It holds the steps of several policies: {listed}. Save one policy's batches.")
                    for batch in batches.values():
                        columns = {name: batch[name] for name in (*NUMBERS, *IDS) if name in batch}
                        if packed := [name for name, values in columns.items() if isinstance(values, str)]:
                            raise packed_refused(packed[0])
                        steps.add({name: stacked(values) for name, values in columns.items()}, where.rstrip(","))
    return steps.log("RLlib JSON", in_order=True)


def _open(file: Path) -> io.BufferedIOBase:
    return gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb")
