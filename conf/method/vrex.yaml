name: vrex
_target_: carom.methods.vrex.VREx
# DomainBed's weight harms CLIP, and is kept for its own backbones.
weight: "${choose:${arch.name},{resnet18: 10.0, resnet50: 10.0},0.1}"
# DomainBed's step 500 of 5,001.
switch: 0.1
search:
  weight: [times, 0.01, 10000]
  switch: [log, 0.0002, 1]
