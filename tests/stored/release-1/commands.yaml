# The commands that the first release ran in this folder. expected.json has what they found.
train: >-
  train experiment=smoke trainer.accelerator=cpu trainer.precision=64-true dataset=folder dataset.root=images
  arch.image_size=8 tuning.tokens=2 steps=6 batch_size=4 lr=0.03 bounces=3 sample_size=12 max_images=null
  eval_images=null hvp=exact output_dir=runs --config-dir mine
finished:
  - method=carom
  - method=erm
  - method=variance
  - method=diwa method.of=[erm,variance]
# Each of these was also run to its end, in another folder, for its expected figures.
stopped:
  - method=sam seed=1
  - method=boa warmup=coral seed=2
  - method=swad steps=12 seed=3
  - method=variance seed=4
analysis: analysis.grid=4 analysis.chord_points=1
transfer: >-
  transfer experiment=smoke trainer.accelerator=cpu trainer.precision=64-true task=folder task.root=images
  arch.image_size=8 tuning.tokens=2 max_images=null output_dir=runs
