"""Running out of memory, as an error with a remedy."""

import contextlib
import re
from collections.abc import Iterator

from rlx.core.errors import RlxError

_TORCH = re.compile("can't allocate memory|out of memory|std::bad_alloc|not enough memory", re.IGNORECASE)


@contextlib.contextmanager
def explained_memory_errors() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _TORCH.search(str(error)):
            raise
        raise RlxError(
            "rlx ran out of memory. Lower train.batch_size, hp.hidden_sizes or the number of seeds that train "
            "together, or use a larger machine. Any checkpoint that was saved is intact."
        ) from error
