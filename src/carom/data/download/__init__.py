"""Fetching a dataset and putting it in place, whole or not at all. `install` runs the steps."""
