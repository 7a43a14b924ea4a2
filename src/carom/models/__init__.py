"""Backbones, their weights, and what is trained on and in them."""
