# Any of open_clip's models, as in arch.model=ViT-B-32/laion2b_s34b_b79k. Whatever is null follows from that name.
family: open_clip
model: null
pretrained: true
name: null
hub: null
patch_size: null
image_size: null
