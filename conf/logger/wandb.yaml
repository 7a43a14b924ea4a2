# W&B as well as metrics.csv.
name: wandb
project: carom
entity: null
offline: false
