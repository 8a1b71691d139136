"""The columns in which a historian says whether a value is good, and the words that it writes in place of one."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlx.data.readers.table import cells as convert
from rlx.data.readers.table.cells import BadCell
from rlx.data.readers.table.columns import matching, select, usual
from rlx.data.readers.table.source import Cells
from rlx.data.settings import TableSettings

_GOOD = r"(?i)^\W*(good|ok\b|normal|valid|no.?error|overrid|(unacked)?alarm)"
_BAD = (
    r"(?i)bad|uncertain|questionable|fail|(^|\W)err|fault|invalid|suspect|stale|off\W?line|unreliable|down|out.?of|no.?data"
    r"|time.?out|comm|connect|disabled|unknown|unavailable|#|range|scan|configure"
)
_GOOD_IN_OPC = 192


class Quality:
    """One such column, and the columns that it is about."""

    def __init__(self, column: int, about: list[int]) -> None:
        self.column, self.about = column, about
        self.bad_words: Counter[str] = Counter()
        self._good_code: float | None = None

    def is_bad(self, cells: Cells) -> np.ndarray:
        encoded = cells.cast(pa.string()).dictionary_encode(null_encoding="encode")
        words, places = convert.trimmed(encoded.dictionary), encoded.indices.to_numpy()
        codes, counts = convert.numbers(words, "point", lenient=True, advice=""), np.bincount(places)
        good, bad = (convert.mask(pc.match_substring_regex(words, pattern)) for pattern in (_GOOD, _BAD))
        bad = ~good & (convert.mask(words.is_valid()) & np.isnan(codes) if good.any() else bad)
        if np.isfinite(codes).any() and not convert.is_switch(words).any():
            bad |= self._bad_codes(codes, counts)
        self.bad_words.update(dict(zip(words.filter(bad).to_pylist(), counts[bad].tolist(), strict=True)))
        return np.asarray(bad[places])

    def _bad_codes(self, codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """A good value's code is 192 in one standard, and 0 or 1 in others, so the commonest is taken for it."""
        if self._good_code is None:
            commonest = int(np.where(np.isfinite(codes), counts, 0).argmax())
            if _GOOD_IN_OPC not in codes and counts[commonest] < 0.7 * counts[np.isfinite(codes)].sum():
                advice = "No code is common enough to be the good one. Write Good and Bad, or set data.quality=none."
                raise BadCell(0, "one of several codes", advice)
            self._good_code = _GOOD_IN_OPC if _GOOD_IN_OPC in codes else float(codes[commonest])
        if self._good_code == _GOOD_IN_OPC:
            return (codes < _GOOD_IN_OPC) | (codes > 255)
        return np.asarray(np.abs(codes - self._good_code) > 0)


def qualities(
    names: list[str], batch: list[Cells], settings: TableSettings, values: list[int], *, long: bool
) -> list[Quality]:
    """`values` are the columns that are read. In a wide table, a Quality of numbers may well be the product's."""
    if settings.quality is not None:
        return [Quality(column, values) for column in select(settings.quality, names, "quality")]
    found = []
    for column, name in enumerate(names):
        cells, owner = batch[column], re.fullmatch(r"(.+?)[\W_]*(quality|status)", name.strip(), re.I)
        in_words = convert.is_text(cells) and convert.mask(pc.match_substring_regex(cells[:1000], _GOOD)).any()
        if usual("quality", [name]) and column not in values and (long or in_words):
            found.append(Quality(column, values))
        elif owner and in_words and (about := [i for i in matching(owner[1], names) if i in values]):
            found.append(Quality(column, about))
    return found


def state_words(cells: Cells, values: np.ndarray) -> np.ndarray:
    """The rows whose cell has no value, and is a word that does not say that the reading failed, such as `heat`."""
    if not convert.is_text(cells) or not len(rows := np.flatnonzero(np.isnan(values))):
        return np.zeros(0, dtype=int)
    words = convert.trimmed(cells.take(rows))
    return np.asarray(rows[convert.mask(pc.invert(pc.match_substring_regex(words, _BAD)))])
