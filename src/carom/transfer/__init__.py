"""Prompt transfer: sources, their weights, and tuning from their mix."""
