# DINOv2 ViT-S/14. Its position embeddings are for 518 pixels, and are resampled.
name: dinov2_s
model: vit_small_patch14_dinov2.lvd142m
hub: facebook/dinov2-small
pretrained: true
patch_size: 14
image_size: 224
