"""Billiards on a loss surface. Needs only torch, so it works on any model."""
