name: rdm
_target_: carom.methods.rdm.RDM
# DomainBed's weight harms CLIP, and is kept for its own backbones.
weight: "${choose:${arch.name},{resnet18: 5.0, resnet50: 5.0},0.5}"
# DomainBed's step 1,500 of 5,001.
switch: 0.3
variance_weight: 0.004
# From the switch on. DomainBed goes from 5e-5 to 1.5e-5.
lr_factor: 0.3
search:
  weight: [uniform_times, 0.02, 2]
  switch: [uniform, 0.16, 0.54]
  variance_weight: [uniform_times, 0.25, 1.75]
  lr_factor: [uniform, 0.16, 0.4]
