"""Tuning a model: the Lightning module, minibatches, evaluation, checkpoints and several processes."""
