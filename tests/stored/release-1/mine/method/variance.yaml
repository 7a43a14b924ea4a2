name: variance
_target_: variance.Variance
weight: 3.0
