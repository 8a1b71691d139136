"""From a reader's `Log` to a checked `Dataset` in the cache."""
