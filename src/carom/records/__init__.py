"""What a run stores, and the rules that choose among its candidates. Needs no torch."""
