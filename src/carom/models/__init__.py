"""Frozen backbones, their weights, and the prompts and head that are trained."""
