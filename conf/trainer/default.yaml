accelerator: auto
devices: 1
# For minibatch steps only. Curvature, walls and accuracies are always computed in float32.
precision: 32-true
micro_batch: 32
workers: null
