"""Tables made from stored results. Needs no torch."""
