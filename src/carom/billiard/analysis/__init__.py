"""Measuring a subspace and a trajectory with the target's labels."""
