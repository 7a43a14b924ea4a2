name: domain_net
root: ${data_dir}/domain_net
domains: [clipart, infograph, painting, quickdraw, real, sketch]
classes: 345
flip: true
eval_every: 1000
