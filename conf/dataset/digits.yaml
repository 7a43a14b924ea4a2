# @package _global_
# Built in: handwritten, synthetic_photo and synthetic_print. Global, so that it can choose the experiment.
defaults:
  - override /experiment: cpu

dataset:
  name: digits
  builtin: true
  flip: false
