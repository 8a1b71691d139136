"""The networks, update steps and losses that several algorithms share."""
