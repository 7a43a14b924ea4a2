# docs/reference/configuration.md describes every key.
defaults:
  - common
  - _self_
  - tuning: deep
  - arch: vit_b16
  - method: boa
  # The warm-up is any file of method/. warmup/README.md explains these two lines.
  - optional warmup: sam
  - method@warmup: ${warmup}
  - krylov: medium
  - threshold: medium
  - step: medium
  - optimizer: adam
  - scheduler: constant
  - trainer: default
  - logger: csv
  - sweep: null
  # Last, because a dataset chooses its experiment, an experiment its arch, and an arch its tuning.
  - experiment: paper
  - dataset: digits
  - override hydra/sweeper: carom
  - override hydra/job_logging: stdout
  - override hydra/hydra_logging: default

# Or all_domains, which holds nothing out and gives a final model.
protocol: held_out
test_domain: null
val_domain: null
leave_one_out: false

dataset:
  download: ${download}
  domains: null
  aliases: null
  class_map: null
  uneven_classes: false
  skip_unreadable: false

lr: 0.002
weight_decay: 0.0
head_init: zero
template: a photo of a {}.

search: interpolate
hvp: finite_difference
epsilon: 0.001

hydra:
  help:
    app_name: carom train
    template: |
      usage: carom train [KEY=VALUE ...] [-m] [--dry-run]

      Trains a method on the source domains, by default BOA on prompts, and scores the held-out domain.
      With -m, each domain is held out in turn, and KEY=A,B,C runs every value.
      protocol=all_domains holds nothing out, and gives a final model for `carom export`.
      sweep=NAME runs a named grid, and sweep=random a random search of sweep.settings=N settings.
      --dry-run lists the jobs without running them.
      --config-dir DIR adds your own methods and other configs.
      Running the same command again resumes it.

        carom train experiment=smoke
        carom train dataset=pacs data_dir=DIR arch=dinov2_s experiment=cpu -m
        carom train dataset=folder dataset.root=DIR experiment=laptop -m
        carom train dataset=folder dataset.root=DIR experiment=laptop protocol=all_domains
        carom train dataset=office_home arch=vit_l14 K=5,10,20 -m
        carom train sweep=random sweep.settings=5 dataset=pacs method=erm,coral seed=0,1,2
        carom train sweep=domainbed --dry-run

      Groups, chosen as GROUP=NAME (warmup= takes any method but boa, carom, diwa and zero_shot):

      ${groups:arch,dataset,experiment,krylov,logger,method,optimizer,scheduler,step,sweep,threshold,trainer,tuning}
      Keys, set as KEY=VALUE, with their present values:

      $CONFIG
