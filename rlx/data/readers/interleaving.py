"""Rows whose episode ids come back after other ids, where no time says how they follow one another."""

import numpy as np


def seams(order: np.ndarray, ends: np.ndarray, flagged: np.ndarray, warnings: list[str]) -> np.ndarray:
    """Where else episodes end, once `order` has brought each id's rows together. `flagged` is in the file's order.

    Ids that take turns row by row are environments side by side. An id that comes back after a long run may be reused.
    """
    joined = np.append(np.diff(order) != 1, False) & ~ends
    if np.count_nonzero(joined) >= 0.5 * np.count_nonzero(~ends):
        warnings.append("The rows of several episodes take turns, and were sorted by their ids.")
        return flagged[order] & ~np.roll(flagged[order], -1)
    if joined.any():
        warnings.append(
            "Some episode ids come back after other ones, and each unbroken run of an id was read as an episode. "
            "If an episode goes on there, bring its rows together."
        )
    return joined
