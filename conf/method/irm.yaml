name: irm
_target_: carom.methods.irm.IRM
# DomainBed's weight harms CLIP, and is kept for its own backbones.
weight: "${choose:${arch.name},{resnet18: 100.0, resnet50: 100.0},0.1}"
# DomainBed's step 500 of 5,001.
switch: 0.1
search:
  weight: [times, 0.001, 1000]
  switch: [log, 0.0002, 1]
