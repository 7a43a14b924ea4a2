name: dann
_target_: carom.methods.dann.DANN
# DomainBed's weight harms CLIP, and is kept for its own backbones.
weight: "${choose:${arch.name},{resnet18: 1.0, resnet50: 1.0},0.1}"
width: 256
# Adam's, for the model and the discriminator.
beta1: 0.5
beta2: 0.9
search:
  weight: [times, 0.01, 100]
  width: [times, 0.25, 4]
  beta1: [choice, 0.0, 0.5]
