"""The billiard: its geometry, its Lightning module, its analysis and its theory."""
