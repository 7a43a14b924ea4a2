# warmup is the share of the steps over which the rate rises to lr.
name: constant
warmup: 0.0
