"""Datasets: finding their domains, splitting them, and turning their images into batches."""
