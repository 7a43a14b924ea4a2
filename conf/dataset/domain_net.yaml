name: domain_net
benchmark: domain_net
root: ${data_dir}/domain_net
flip: true
eval_every: 1000
swad: {eval_every: 500}
