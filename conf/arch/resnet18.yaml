# @package _global_
# ResNet-18 from ImageNet-1k, with frozen batch statistics. Global, so that it can choose tuning and hvp.
defaults:
  - override /tuning: norm

arch:
  name: resnet18
  family: resnet
  model: resnet18.a1_in1k
  hub: timm/resnet18.a1_in1k
  pretrained: true
  # Any image size fits.
  patch_size: 1
  image_size: 224
  # DomainBed's rate, for tuning=full.
  full_lr: 0.00005
# A ReLU's gradient jumps, which finite differences take for curvature.
hvp: exact
