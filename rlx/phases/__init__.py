"""The models that are trained before the agent, once, and shared by its members."""
