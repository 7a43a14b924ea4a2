"""Tasks for prompt transfer: labelled images with training, validation and test splits of their own."""
