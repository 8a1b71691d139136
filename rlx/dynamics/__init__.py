"""Learned dynamics: the ensemble, stepping it, and the environment made of it."""
