# @package _global_
# Every parameter, at a rate that does not wreck pretrained ones.
tuning:
  name: full
  blocks: null
lr: ${oc.select:arch.full_lr,0.00001}
