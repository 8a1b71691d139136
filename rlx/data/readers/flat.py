"""Named arrays with a row for each step, as D4RL, d3rlpy v1, imitation and most scripts save them."""

import contextlib
import functools
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Layout, size_of
from rlx.data.dataset import check_size
from rlx.data.frames import FrameWriter, LoggedFrames
from rlx.data.readers.arrays import Flattened, Picked, Tree, leaves, map_tree, vector_layout
from rlx.data.readers.flat_ends import read_ends
from rlx.data.readers.images import check_images, chosen_images, frames_of, images_among
from rlx.data.readers.log import Log, Rows, damage_reported, logged_cost_name, pickle_refused, width_of
from rlx.data.readers.unrolling import unrolled
from rlx.data.settings import ReadingSettings

# Names are compared in lower case, without separators or a plural s.
_NAMES = {
    "observations": "observation obs state",
    "actions": "action act acs",
    "rewards": "reward rew",
    "next_observations": "nextobservation nextobs nextstate newobs obs2 obsnext",
    "terminals": "terminal done termination terminated isterminal",
    "timeouts": "timeout truncation truncated",
    "episode_terminals": "episodeterminal donesfloat",
    "episode_starts": "episodestart isfirst",
    "last_rows": "islast",
    "valids": "valid",
    "continues": "mask notdone",
    "masks": "actionmask validaction legalaction availaction availableaction",
    "lengths": "length episodelength eplen",
    "episode_ids": "episode episodeid episodeindex epsid trajectoryid trajid",
    "indices": "indices index",
}
_ROLES = {name.rstrip("s"): role for role, names in _NAMES.items() for name in names.split()}
_MAYBE_OTHER = ("episode_ids", "indices", "lengths", "continues", "valids")


def flat_log(arrays: Mapping[str, Any], format: str, settings: ReadingSettings, scratch: Path) -> Log:
    """The log in a dictionary or an HDF5 file. Arrays under other names are never read."""
    arrays = _nested(arrays)
    names = _find(arrays) | _find_costs(arrays, settings)
    found = {role: _tree(name, arrays[name]) for role, name in names.items() if role.endswith("observations")}
    found |= {role: _array(name, arrays[name], role) for role, name in names.items() if role not in found}
    found, warnings = unrolled(found)
    observed = dict(leaves(found["observations"]))
    pictured = images_among(observed)
    images, vectors = chosen_images(pictured, settings), {k: v for k, v in observed.items() if k not in pictured}
    if pictured and not images and not vectors:
        raise DataError("Its observations are images alone, and data.images leaves them all out.")
    observations, actions = Flattened(found["observations"], vector_layout(vectors)), found["actions"]
    layout, rows = observations.layout, actions.shape[0]
    check_size(rows=rows, columns=width_of(actions))
    if not rows:
        raise DataError("The data has no rows.")
    marks = read_ends(found, names, rows, simulator_state=bool({"qpos", "button_states"} & set(arrays)))
    ends, marked = marks.ends, marks.marked

    current: Rows = observations
    following: Rows | None = None
    positions = None
    if "next_observations" in found:
        following = Flattened(found["next_observations"], layout if pictured or layout[0].path else None)
    elif (extra := observations.shape[0] - rows) > 0:
        episodes = int(np.count_nonzero(ends[:-1])) + 1
        if extra != episodes:
            raise DataError(
                f"The arrays' lengths differ: {names['observations']} {rows + extra:,}, {names['actions']} {rows:,}, "
                f"in {episodes:,} episodes. Save an observation for each action, or exactly one more in each episode."
            )
        positions = np.arange(rows) + np.cumsum(ends) - ends
        current, following, marked = Picked(observations, positions), Picked(observations, positions + 1), True
    if not marked and not marks.flagged:
        warnings.append("There are no end flags or episode ids. Add an array named terminals, timeouts or episode_ids.")
    parts = {"observations": current, "next_observations": following, "actions": actions}
    parts |= {role: found.get(role) for role in ("rewards", "costs", "masks")}
    if (order := marks.order) is not None:
        if any(part is not None and part.shape[0] != rows for part in (observations, *parts.values())):
            raise DataError("Where the episodes' rows take turns, every array must have one row for each step.")
        parts = {name: part if part is None else Picked(np.asarray(part[:]), order) for name, part in parts.items()}
    frames = _frames(images, found, positions, order, scratch) if images else None
    return Log(
        format=format,
        **parts,
        frames=frames,
        terminals=marks.terminals,
        ends=ends,
        marked_episodes=marked,
        tells_ends_apart=marks.tells_apart,
        timeouts=marks.timeouts,
        final_states=marks.final_states if following is None else None,
        layout=layout,
        discrete=bool(np.asarray(arrays["discrete_action"])) if "discrete_action" in arrays else None,
        locate=lambda row: f"row {row if order is None else order[row]}",
        warnings=[*warnings, *marks.warnings],
    )


def _frames(
    images: Layout, found: Mapping[str, Tree], positions: np.ndarray | None, order: np.ndarray | None, scratch: Path
) -> LoggedFrames:
    """`positions` are the rows' observations, where each episode has one more. `order` sorts the rows."""
    sides = {role: dict(leaves(found[role])) for role in ("observations", "next_observations") if role in found}
    count = sides["observations"][images[0].path].shape[0]
    for role, arrays in sides.items():
        check_images(images, arrays, role, count)
    packed = [part for arrays in sides.values() for part in images if isinstance(arrays[part.path], _Member)]
    writer = FrameWriter(images, scratch, count, unpacked=count * size_of(tuple(packed)))
    frames = [frames_of(images, arrays) for arrays in sides.values()]
    numbers = writer.add_pairs(*frames) if len(frames) == 2 else writer.add(*frames)[:, None]
    if positions is not None:
        numbers = np.hstack([numbers[positions], numbers[positions + 1]])
    return LoggedFrames(writer, *(numbers if order is None else numbers[order]).T)


def _nested(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Names such as `observations/position` become dictionaries, as they do in HDF5."""
    nested: dict[str, Any] = {}
    groups: dict[str, dict[str, Any]] = {}
    for name in arrays:
        head, slash, rest = str(name).partition("/")
        if slash and head not in arrays:
            groups.setdefault(head, {})[rest] = arrays[name]
        elif (value := arrays.get(name)) is not None:
            nested[str(name)] = value
    return nested | {head: _nested(group) for head, group in groups.items()}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower()).rstrip("s")


def _find(arrays: Mapping[str, Any]) -> dict[str, str]:
    """The name of the array that has each role."""
    names: dict[str, str] = {}
    for name, value in arrays.items():
        role = _ROLES.get(_plain(name))
        if role is None or (role in _MAYBE_OTHER and not np.ndim(value)):  # such as a count of episodes
            continue
        if role == "terminals" and role in names and "done" in (_plain(name), _plain(names[role])):
            done, names[role] = sorted((name, names[role]), key=lambda each: _plain(each) != "done")
            names.setdefault("dones", done)  # beside true terminals, it marks ends of both kinds
            continue
        if role in names:
            raise DataError(
                f"It is ambiguous: both {names[role]} and {name} could be the {role.replace('_', ' ')}. "
                "Remove or rename one of them."
            )
        names[role] = name
    for role in ("observations", "actions"):
        if role not in names:
            held = ", ".join(list(arrays)[:20]) or "nothing"
            raise DataError(f"It has no array named {role}. It holds: {held}. Save the {role} under that name.")
    return names


def _find_costs(arrays: Mapping[str, Any], settings: ReadingSettings) -> dict[str, str]:
    if (wanted := logged_cost_name(settings)) is None:
        return {}
    found = [name for name in arrays if name == wanted] or [name for name in arrays if _plain(name) == _plain(wanted)]
    if len(found) > 1:
        raise DataError(f"Both {found[0]} and {found[1]} could be the costs. Set data.cost to one of them, or to none.")
    return {"costs": found[0]} if found else {}


def _tree(name: str, value: Any) -> Tree:
    return map_tree(lambda leaf: _array(name, leaf, "observations"), value)


def _array(name: str, value: Any, role: str) -> Rows:
    if isinstance(value, Mapping):
        raise DataError(f"{name} is a group of arrays, which only observations may be. Save it as one array.")
    if not isinstance(getattr(value, "dtype", None), np.dtype):
        try:
            value = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise DataError(f"{name} is not an array whose rows all have one shape: {error}") from error
    if value.dtype.kind == "O" and role != "episode_ids":
        raise pickle_refused(
            f"{name} holds Python objects in place of numbers. Such an array",
            "Join the episodes into arrays of numbers with a row for each step, and give a dictionary's "
            "parts names like observations/position.",
        )
    if not value.shape:
        raise DataError(f"{name} must have a row for each step, but is a single value.")
    check_size(rows=value.shape[0])
    return value


@contextlib.contextmanager
def read_npz(path: Path, settings: ReadingSettings, scratch: Path) -> Iterator[Log]:
    """A member of the archive is unpacked to disk when first used, so none has to fit in memory."""
    with zipfile.ZipFile(path) as archive:
        members = {
            name.removesuffix(".npy"): _Member(archive, name, scratch / f"member-{number}.npy")
            for number, name in enumerate(archive.namelist())
            if name.endswith(".npy")
        }
        if list(members) == ["arr_0"] and members["arr_0"].dtype.hasobject:  # a dictionary passed without **
            raise pickle_refused("Its only array, arr_0,")
        yield flat_log(members, "NumPy .npz", settings, scratch)


class _Member:
    def __init__(self, archive: zipfile.ZipFile, name: str, copy: Path) -> None:
        self._archive, self._name, self._copy = archive, name, copy
        with archive.open(name) as file:
            first = np.lib.format.read_magic(file) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
            self.shape, _, self.dtype = header(file)
        self.ndim = len(self.shape)

    @functools.cached_property
    def _array(self) -> np.ndarray:
        if self.dtype.hasobject:
            raise pickle_refused(self._name.removesuffix(".npy"))
        with damage_reported():
            with self._archive.open(self._name) as packed, self._copy.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked, 2**20)
            return np.asarray(np.load(self._copy, mmap_mode="r", allow_pickle=False))

    def __getitem__(self, span: slice) -> np.ndarray:
        return self._array[span]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype=dtype, copy=copy)
