"""The ways in which a dataset lies on disk, a reader for each. `discover` picks among them."""
