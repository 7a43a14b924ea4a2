"""Using a trained model: exporting it, loading it, and labelling images. Needs no Lightning."""
