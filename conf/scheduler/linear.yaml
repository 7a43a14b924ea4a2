# After the warm-up, a straight line from lr down to zero.
name: linear
warmup: 0.0
