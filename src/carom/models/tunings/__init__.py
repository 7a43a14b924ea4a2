"""What is added to a backbone to tune it."""
