# Google's ViT-B/16, trained on ImageNet-21k and then on ImageNet-1k.
name: vit_b16_in1k
model: vit_base_patch16_224.orig_in21k_ft_in1k
hub: google/vit-base-patch16-224
pretrained: true
patch_size: 16
image_size: 224
