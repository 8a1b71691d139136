"""Masks on discrete choices. A mask is among the observations, so it reaches every network and every export."""

import dataclasses
import re

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Part, plain_layout
from rlx.data.chunks import spans
from rlx.data.ingest.scan import names_of, rows_of
from rlx.data.readers.arrays import Picked
from rlx.data.readers.log import Log, Rows, width_of

_NAME = re.compile(r"(.*\.)?(action.?masks?|(valid|legal|allowed|avail|available).?actions?)(?![a-z]).*", re.I)


class _Beside:
    """Observations, and then masks. A mask that is not `known` allows everything."""

    def __init__(self, observations: Rows, masks: Rows, known: np.ndarray) -> None:
        self._observations, self._masks, self._known = observations, masks, known
        self.shape = (observations.shape[0], width_of(observations) + width_of(masks))
        self.dtype = np.result_type(observations.dtype, np.float32)

    def __getitem__(self, span: slice) -> np.ndarray:
        masks = rows_of(self._masks, span)
        known = self._known[span, None] & (masks == 1).any(axis=1, keepdims=True)
        return np.hstack([rows_of(self._observations, span), np.where(known, masks, 1)], dtype=self.dtype)


def with_masks(
    log: Log, choices: tuple[float, ...], steps: np.ndarray, linked: np.ndarray
) -> tuple[Log, tuple[float, ...], tuple[int, ...]]:
    """The log with its masks among the observations, the choices that they cover, and their columns."""
    names = names_of(log, "observations")
    wanted = [name for name in names if _NAME.fullmatch(name)] if log.masks is None else names_of(log, "masks")
    if len(wanted) < 2 and log.masks is None:
        return log, choices, ()
    if len(wanted) != len(choices):  # some choice was never made
        first = int(max(choices) == len(wanted) and min(choices) >= 1)
        if not set(choices) <= set(covered := tuple(map(float, range(first, first + len(wanted))))):
            raise DataError(
                f"The mask has {len(wanted)} columns ({', '.join(wanted[:10])}), but the actions take the values "
                f"{', '.join(f'{value:g}' for value in choices[:20])}. Set data.action_mask to a column for each "
                "choice, or to none."
            )
        choices = covered
    if log.masks is not None and not set(wanted) <= set(names):
        _check(log, log.masks, np.arange(len(wanted)), choices, steps)
        log, names = _joined(log, (*names, *wanted), linked), (*names, *wanted)
    columns = tuple(names.index(name) for name in wanted)
    _check(log, log.observations, np.array(columns), choices, steps)
    return log, choices, columns


def _joined(log: Log, names: tuple[str, ...], linked: np.ndarray) -> Log:
    rows, following, layout = len(linked), log.next_observations, log.layout or ()
    keyed = layout or (log.frames.writer.parts if log.frames else ())
    is_dictionary = bool(keyed and keyed[0].path and isinstance(keyed[0].path[0], str))
    if log.frames and not is_dictionary:
        raise DataError(
            "A mask joins the observations, so beside images those must be a dictionary. Name the images like "
            "observations/camera, or set data.action_mask=none."
        )
    if following is not None:
        following = _Beside(following, Picked(log.masks, np.minimum(np.arange(1, rows + 1), rows - 1)), linked)
    return dataclasses.replace(
        log,
        observations=_Beside(log.observations, log.masks, np.ones(rows, dtype=bool)),
        next_observations=following,
        layout=(*layout, Part(("action_mask",), (width_of(log.masks),))) if is_dictionary else plain_layout(len(names)),
        names={**log.names, "observations": names},
    )


def _check(log: Log, array: Rows, columns: np.ndarray, choices: tuple[float, ...], steps: np.ndarray) -> None:
    for span in spans(len(steps), width_of(array)):
        rows = np.flatnonzero(steps[span])
        masks, actions = rows_of(array, span)[rows][:, columns], rows_of(log.actions, span)[rows, 0]
        taken = masks[np.arange(len(rows)), np.searchsorted(np.array(choices, dtype=actions.dtype), actions)]
        for row in np.flatnonzero((taken != 1) | ~np.isin(masks, (0, 1)).all(axis=1))[:1]:
            raise DataError(
                f"The action is {actions[row]:g} in {log.locate(span.start + rows[row])}, where its mask is "
                f"{masks[row].tolist()}. A mask must have 1 for each choice that is allowed, and 0 for the others. "
                "Mend it, or set data.action_mask=none."
            )
