accelerator: auto
devices: 1
# More than one needs torchrun or srun.
num_nodes: 1
# bf16-mixed applies to minibatch steps only. Curvature, walls and accuracies never use less than float32.
precision: 32-true
micro_batch: 32
workers: null
compile: false
