# OpenAI's CLIP ViT-L/14. It was trained with QuickGELU; timm's other names load it with the wrong activation.
name: vit_l14
model: vit_large_patch14_clip_quickgelu_224.openai
hub: timm/vit_large_patch14_clip_224.openai
pretrained: true
patch_size: 14
image_size: 224
projection: 768
text_model: ViT-L-14-quickgelu
