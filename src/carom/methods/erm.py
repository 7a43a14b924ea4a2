"""Empirical risk minimisation."""

from carom.methods.interface import Method


class ERM(Method):
    """Steps with ∇L(θ), as every hook does by default."""
