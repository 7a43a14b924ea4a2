"""Finding where a ray meets the wall. One search a file; `ray` says what counts as arriving."""
