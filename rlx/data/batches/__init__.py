"""From a `Dataset`, or a buffer of collected steps, to the tensors of an update."""
