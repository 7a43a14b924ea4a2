accelerator: auto
devices: 1
# More than one needs torchrun or srun.
num_nodes: 1
# bf16-mixed applies to minibatch steps and the store only. auto takes it where it is fast.
precision: 32-true
micro_batch: 32
workers: null
compile: false
