"""Drawing a table's rows into batches in the kernel."""

import numpy as np

from rlx.kernel.library import current_library


def gather_scaled(table: np.ndarray, rows: np.ndarray, center: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """(table[rows] - center) * gain in float64, as float32 of [..., column, batch]. Every path gives the same bits."""
    library, width = current_library(), table.shape[1]
    plain = table.dtype in (np.float32, np.float64) and table.flags.c_contiguous and table.flags.aligned
    if not (library and plain and rows.size and rows.min() >= 0 and rows.max() < len(table)):
        offsets = table.take(rows, axis=0) - center
        return np.multiply(offsets, gain, out=offsets).astype(np.float32).swapaxes(-1, -2)
    out = np.empty((*rows.shape[:-1], width, rows.shape[-1]), np.float32)
    scaling = (np.ascontiguousarray(np.broadcast_to(each, width), np.float64) for each in (center, gain))
    arrays = [table, np.ascontiguousarray(rows, np.int64), *scaling, out]
    library.rlx_gather(*(array.ctypes.data for array in arrays), width, rows.size, rows.shape[-1], table.itemsize)
    return out
