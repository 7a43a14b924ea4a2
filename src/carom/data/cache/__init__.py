"""What is kept between runs and can be made again: scans and decoded pixels."""
