# @package _global_
# Real CLIP in minutes on a CPU: LoRA in the last blocks, from the text head and the store.
defaults:
  - override /arch: vit_b32
  - override /tuning: lora
  - override /warmup: erm
  - override /scheduler: cosine
  - override /krylov: small

tuning:
  blocks: 3
head_init: text
views: 2
trainer:
  precision: auto
lr: "${choose:${tuning.name},{full: ${oc.select:arch.full_lr,0.00001}},0.005}"
steps: 200
batch_size: 16
eval_every: 100
eval_images: 100
max_images: null
bounces: 5
sample_size: 256
