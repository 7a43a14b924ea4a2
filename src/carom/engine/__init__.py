"""Runs: the Lightning modules, their data, and the stages from warm-up to result."""
