"""Composing and checking a config, a run's identity, and sweeps. Needs no torch."""
