# @package _global_
# DomainBed's schedule at the backbone's full image size. The bounces and the sample are our choice.
steps: 5001
batch_size: 32
eval_every: ${oc.select:dataset.eval_every,300}
eval_images: null
max_images: null
bounces: 20
sample_size: 4096
