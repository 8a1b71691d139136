"""The rows of zeros at the end of a buffer that was never filled, or of an episode that was padded."""

import numpy as np

from rlx.data.chunks import spans
from rlx.data.ingest.scan import arrays_of, rows_of
from rlx.data.readers.log import Log, width_of

_FEWEST = 3


def unfilled_rows(log: Log) -> np.ndarray:
    """A log that has such rows in the middle of its episodes too, as of a plant that is off, has none."""
    zero = np.full(len(log.ends), log.times is None)
    for array in arrays_of(log).values():
        for span in spans(len(zero), width_of(array)):
            if zero[span].any():
                zero[span] &= ~rows_of(array, span).any(axis=1)
    if log.frames:
        zero &= log.frames.current == log.frames.writer.black
    ends = np.append(log.ends[:-1], True)
    trailing = (ends | np.roll(zero, -1))[zero].all()
    return zero & bool(
        trailing and np.count_nonzero(zero) >= _FEWEST and not zero[0] and (zero & np.roll(zero, 1)).any()
    )
