# @package _global_
# Every stage in seconds, to check an installation or a dataset. Its accuracies mean nothing.
defaults:
  - override /arch: tiny
  - override /krylov: minimal

arch:
  image_size: ${round_up:28,${.patch_size}}
download: false
# So that download=true, given for the weights, does not fetch a benchmark too.
dataset:
  download: false
steps: 2
batch_size: 2
eval_every: 2
eval_images: 2
max_images: 8
bounces: 2
sample_size: 3
