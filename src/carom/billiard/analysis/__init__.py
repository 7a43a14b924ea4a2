"""Measuring a subspace and a trajectory with the target's labels. It draws nothing, and trains nothing."""
