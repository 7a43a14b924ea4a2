# @package _global_
# A real backbone at a size that two cores can run.
defaults:
  - override /arch: dinov2_s

arch:
  image_size: ${round_up:84,${.patch_size}}
steps: 200
batch_size: 8
eval_every: 50
eval_images: 160
max_images: null
bounces: 10
sample_size: 288
