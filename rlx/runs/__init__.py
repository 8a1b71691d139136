"""The stored record of runs and sweeps. Reading it needs no torch."""
