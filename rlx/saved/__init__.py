"""Using a saved run: its policies, its scores in an environment, and its off-policy estimates."""
