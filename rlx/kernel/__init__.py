"""The native kernel behind `MLP` and `Adam` on a CPU."""
