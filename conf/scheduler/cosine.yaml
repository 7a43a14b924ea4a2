# After the warm-up, half a cosine from lr down to zero.
name: cosine
warmup: 0.0
