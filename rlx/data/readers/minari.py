"""Minari datasets, in HDF5, Arrow and Parquet.

The files are read directly: Minari's own classes load each episode whole, with its infos, and take each
batch of a long Arrow episode for an episode.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.records import refuse_later
from rlx.core.spaces import Layout, action_values_of, columns_and_images
from rlx.data.dataset import Metadata, check_size
from rlx.data.frames import FrameWriter
from rlx.data.readers.arrays import Episode, Flattened, Picked, Tree, flags, join, leaves
from rlx.data.readers.arrow import open_parquet, to_numpy
from rlx.data.readers.images import Encoded, Key, check_images, chosen_images, frames_of
from rlx.data.readers.log import Log, Rows, logged_cost_name
from rlx.data.settings import ReadingSettings

FORMAT = 1
"""Stored as `rlx_format` in the metadata, beside Minari's own version."""
EXTRAS = "rlx"
"""The metadata key for what Minari has no field for: `names`, `action_values`, `staged` and `has_rewards`."""

_PER_STEP = ("actions", "rewards", "terminations", "truncations")


def data_folder(path: Path) -> Path | None:
    """The folder with `metadata.json`, if `path` is a Minari dataset, its data folder, or its main file."""
    inside = path.parent if path.name in ("main_data.hdf5", "metadata.json") else path
    for folder in (inside / "data", inside):
        metadata = folder / "metadata.json"
        if metadata.is_file() and ((folder / "main_data.hdf5").exists() or b'"data_format"' in metadata.read_bytes()):
            return folder
    return None


def read(folder: Path, settings: ReadingSettings, scratch: Path) -> Log:
    from minari.serialization import deserialize_space

    raw = json.loads((folder / "metadata.json").read_bytes())
    refuse_later(raw.get("rlx_format", FORMAT), FORMAT, "Its metadata.json", DataError)
    if "observation_space" not in raw or "action_space" not in raw:
        # Minari would find them by running whatever entry point the file names.
        raise DataError("Its metadata.json does not give its spaces. Save it again with Minari 0.5 or later.")
    check_size(rows=raw.get("total_steps", 0))
    space, action_space = deserialize_space(raw["observation_space"]), deserialize_space(raw["action_space"])
    (layout, pictured), values = columns_and_images(space), action_values_of(action_space)
    images = chosen_images(pictured, settings)
    if not layout and not images:
        raise DataError("Its observations are images alone, and data.images leaves them all out.")
    check_size(columns=max(sum(part.size for part in layout), int(np.prod(action_space.shape))))
    storage = raw["data_format"]
    if storage not in ("hdf5", "arrow", "parquet"):
        raise DataError(f"Its storage is {storage}. Save it again with Minari's data_format hdf5 or arrow.")

    extras = raw.get(EXTRAS, {})
    stored = _from_hdf5 if storage == "hdf5" else _from_arrow
    # Other writers' infos may hold anything, so only a named one is taken for costs.
    cost = logged_cost_name(settings) if extras or settings.cost is not None else None
    cuts: list[str] = []
    writer = None
    if images:
        writer = FrameWriter(images, scratch, raw.get("total_steps", 0) + raw["total_episodes"])
        for number, arrays in enumerate(stored(folder, raw, space, cost)):
            for rows in _images(images, arrays, number).values():
                if isinstance(rows, Encoded):
                    rows.check_sizes()
    episodes = (
        episode
        for number, arrays in enumerate(stored(folder, raw, space, cost))
        for episode in _episodes(number, arrays, layout, writer, extras, cuts)
    )
    log = join(
        episodes,
        scratch,
        writer,
        format=f"Minari ({storage})",
        layout=layout,
        tells_ends_apart=True,
        staged=tuple(extras.get("staged", ())),
        discrete=values is not None,
        action_values=tuple(extras.get("action_values", ())) or values,
        names={name: tuple(columns) for name, columns in extras.get("names", {}).items()},
        metadata=_metadata(raw, None if values else action_space),
    )
    if cuts:
        log.warnings.append(
            f"End flags lie in the middle of episodes ({len(cuts):,}, the first in {cuts[0]}). Each starts a new "
            "episode, and steps that may cross the reset are left out. To keep them, record each episode separately."
        )
    return log


def _from_hdf5(folder: Path, raw: dict[str, Any], space: Any, cost: str | None) -> Iterator[dict[str, Tree]]:
    import h5py

    with h5py.File(folder / "main_data.hdf5", "r") as file:
        for number in range(raw["total_episodes"]):
            group = file[f"episode_{number}"]
            observations = _shaped(space, group["observations"], "_index_{}")
            costs = group.get(f"infos/{cost}") if cost else None
            yield {"observations": observations, "costs": costs, **{name: group[name] for name in _PER_STEP}}


def _from_arrow(folder: Path, raw: dict[str, Any], space: Any, cost: str | None) -> Iterator[dict[str, Tree]]:
    import pyarrow as pa

    storage, names = raw["data_format"], ["observations", *_PER_STEP]
    for number in range(raw["total_episodes"]):
        file = folder / str(number) / f"part-0.{storage}"
        table = (
            pa.ipc.open_file(pa.memory_map(str(file))).read_all() if storage == "arrow" else open_parquet(file).read()
        )
        arrays = {name: to_numpy(name, table[name].combine_chunks()) for name in names}
        observations = _shaped(space, arrays.pop("observations"), "{}")
        flat, key = table.flatten(), f"infos.{cost}"
        costs = to_numpy(key, flat[key].combine_chunks()) if cost and key in flat.column_names else None
        unpadded = {name: array[:-1] for name, array in arrays.items()}
        yield {"observations": observations, "costs": costs, **unpadded}


def _shaped(space: Any, stored: Any, position: str) -> Tree:
    """The stored arrays, in the space's own dictionaries and tuples."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        return {key: _shaped(item, stored[key], position) for key, item in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_shaped(item, stored[position.format(at)], position) for at, item in enumerate(space.spaces))
    return stored


def _images(parts: Layout, arrays: dict[str, Tree], number: int) -> dict[Key, Rows]:
    """An episode's images, which Minari stores as they are, flattened, or as JPEG files."""
    stored, found, where = dict(leaves(arrays["observations"])), dict[Key, Rows](), f"episode {number}"
    for part in parts:
        rows = found[part.path] = stored[part.path]
        if isinstance(rows, np.ndarray) and rows.shape[1:] == (part.size,):
            found[part.path] = rows.reshape(-1, *part.shape)
        elif len(rows.shape) <= 2:
            found[part.path] = Encoded(rows, part, where)
    check_images(parts, found, where, arrays["actions"].shape[0] + 1)
    return found


def _episodes(
    number: int,
    arrays: dict[str, Tree],
    layout: Layout,
    writer: FrameWriter | None,
    extras: dict[str, Any],
    cuts: list[str],
) -> Iterator[Episode]:
    """One stored episode, cut at any reset inside it. The places of such resets are added to `cuts`."""
    observations, steps = Flattened(arrays["observations"], layout), arrays["actions"].shape[0]
    if observations.shape[0] != steps + 1 or any(arrays[name].shape[0] != steps for name in _PER_STEP):
        listed = ", ".join(f"{arrays[name].shape[0]:,} {name}" for name in _PER_STEP)
        raise DataError(
            f"Episode {number} has {observations.shape[0]:,} observations, {listed}. "
            "It needs one of each for every step, and one more observation."
        )
    actions, rewards = arrays["actions"], arrays["rewards"][:]
    costs = None if arrays["costs"] is None else arrays["costs"][:][-steps:]  # infos start with the reset's
    if "action_values" in extras:
        actions = np.array(extras["action_values"])[actions[:]]
    terminals, truncations = (flags(f"In episode {number}, {name}", arrays[name][:]) for name in _PER_STEP[2:])

    frames = writer.add(frames_of(writer.parts, _images(writer.parts, arrays, number))) if writer else None

    def piece(start: int, stop: int, *, last_observed: bool = True) -> Episode:
        rows = np.arange(start, stop)
        following = np.minimum(rows + 1, stop if last_observed else stop - 1)
        return Episode(
            number=number,
            first_step=start,
            observations=Picked(observations, rows),
            next_observations=Picked(observations, following),
            frames=None if frames is None else np.column_stack([frames[rows], frames[following]]),
            actions=Picked(actions, rows),
            rewards=rewards[start:stop] if extras.get("has_rewards", True) else None,
            costs=None if costs is None else costs[start:stop],
            terminals=terminals[start:stop],
        )

    # A terminal that stays set to the end comes from stepping on without a reset.
    flagged = terminals | truncations
    before_last_run = min(np.flatnonzero(~terminals).max(initial=-1) + 1, max(steps - 1, 0))
    start = 0
    for step in np.flatnonzero(flagged[:before_last_run]).tolist():
        # The next observation may already be the reset's. A terminal does not need it; any other step is lost.
        cuts.append(f"episode {number}, step {step}")
        yield piece(start, step + 1, last_observed=False) if terminals[step] else piece(start, step)
        # Gymnasium's automatic reset takes a step of its own, with no reward.
        start = step + (2 if not np.any(rewards[step + 1]) and not flagged[step + 1] else 1)
    yield piece(start, steps)


def _metadata(raw: dict[str, Any], box: Any) -> Metadata:
    bounds = None
    if box is not None and np.isfinite([box.low, box.high]).all():
        bounds = (tuple(box.low.ravel().tolist()), tuple(box.high.ravel().tolist()))
    spec = raw.get("eval_env_spec") or raw.get("env_spec")
    low, high = raw.get("ref_min_score"), raw.get("ref_max_score")
    return Metadata(
        action_bounds=bounds,
        env_spec=json.loads(spec) if spec else None,
        reference_scores=None if low is None or high is None or low == high else (low, high),
    )
