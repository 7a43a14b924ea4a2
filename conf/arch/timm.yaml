# Any of timm's models, as in arch.model=convnext_tiny.in12k. Whatever is null follows from that name.
family: timm
model: null
pretrained: true
name: null
hub: null
patch_size: null
image_size: null
