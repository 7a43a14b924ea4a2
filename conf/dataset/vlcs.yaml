name: vlcs
benchmark: vlcs
root: ${data_dir}/VLCS
flip: true
swad: {eval_every: 50, tolerance: 0.2}
