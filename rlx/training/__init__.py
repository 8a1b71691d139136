"""The loops that train agents and phases on a dataset, and what they share with the online loop."""
