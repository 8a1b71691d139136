"""Writing datasets in Minari's format."""
