"""Fitting linear heads on stored features, choosing among them, and adapting them to a new site."""
