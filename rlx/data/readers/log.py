"""What a reader hands over (logged rows, not yet checked or paired), and the refusals that readers share."""

import contextlib
import errno
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlx.core.errors import DataError, RlxError
from rlx.core.spaces import Layout
from rlx.data.dataset import Metadata
from rlx.data.frames import LoggedFrames
from rlx.data.settings import ReadingSettings

Rows = Any
"""An array with a row for each step. It need only have `shape` and `dtype`, and give slices of rows."""
# File libraries report bad bytes, and parsed content of the wrong form, as any of these.
_FROM_BAD_BYTES = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    AssertionError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)
_SAVE_ARRAYS = "If you trust it, load it yourself and save its numbers as plain arrays with numpy.savez."


def width_of(array: Rows) -> int:
    return math.prod(array.shape[1:])


@dataclass(kw_only=True)
class Log:
    format: str
    observations: Rows
    actions: Rows
    rewards: Rows | None = None
    costs: Rows | None = None
    next_observations: Rows | None = None
    frames: LoggedFrames | None = None
    """The images among the observations. `observations` then has the rest, which may be no columns at all."""
    terminals: np.ndarray
    """Booleans: the task itself ended after this step."""
    ends: np.ndarray
    """Booleans: this is the last row of its episode, for whatever reason."""
    marked_episodes: bool = False
    """Whether `ends` come from ids or from the file's structure. If not, a terminal also ends its episode."""
    tells_ends_apart: bool = False
    """Whether the file has a way to mark time limits, so that its terminals are true ones."""
    timeouts: np.ndarray | None = None
    """Booleans: the file flags a time limit here."""
    times: np.ndarray | None = None
    """Each row's time, in seconds if `dated`."""
    dated: bool = False
    from_sensors: bool = False
    """Whether the observations may be a plant's own readings, which can freeze."""
    known_gaps: bool = False
    """The reader has left readings blank that the file marks as bad, or that were too old to hold."""
    filled: bool = False
    """The reader has already held all that may be held."""
    masks: Rows | None = None
    """For each discrete choice, whether the row allows it."""
    staged: tuple[str, ...] = ()
    """The actions that the file declares to take only their logged settings."""
    maybe_normalised: bool = False
    """The file's writer may have scaled the actions to [-1, 1]."""
    final_states: np.ndarray | None = None
    """Booleans: this row ends its episode and holds only an observation, so it is no step of its own.
    A terminal on such a row is the previous step's."""
    layout: Layout | None = None
    """How the observations were flattened, if they were not plain vectors."""
    action_values: tuple[float, ...] | None = None
    """The choices, if the file declares its actions discrete."""
    discrete: bool | None = None
    """Whether the file declares its actions discrete, if it says."""
    integer_actions: bool = False
    """The file stores the actions as integers, though `actions` may hold them as floats."""
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The file's own column names, under the names of the arrays above."""
    order: np.ndarray | None = None
    """Each row's place in a table's files, if the rows were sorted."""
    locate: Callable[[int], str] = "row {}".format
    """Says where a row is, in the file's own terms."""
    metadata: Metadata = field(default_factory=Metadata)
    warnings: list[str] = field(default_factory=list)
    """What the reader repaired or assumed."""


def logged_cost_name(settings: ReadingSettings) -> str | None:
    """The array of costs to look for. A cost function replaces one that is not named, as a reward function would."""
    if settings.cost is None:
        return None if settings.cost_fn else "cost"
    return None if str(settings.cost).lower() == "none" else str(settings.cost)


@contextlib.contextmanager
def damage_reported(what: str = "It", only: tuple[type[Exception], ...] = _FROM_BAD_BYTES) -> Iterator[None]:
    try:
        yield
    except RlxError:
        raise
    except only as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # the cache's disk
            raise
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise DataError(
            f"{what} cannot be read, and may be cut off or damaged: {reason.strip().rstrip('.')}. Get a new copy."
        ) from error


def pickle_refused(what: str, way_out: str = _SAVE_ARRAYS) -> DataError:
    return DataError(
        f"{what} is stored as a pickle, which rlx never loads, because a pickle can run any code. {way_out}"
    )
