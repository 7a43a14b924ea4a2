# OpenAI's CLIP ViT-B/32. It was trained with QuickGELU; timm's other names load it with the wrong activation.
name: vit_b32
model: vit_base_patch32_clip_quickgelu_224.openai
hub: timm/vit_base_patch32_clip_224.openai
pretrained: true
patch_size: 32
image_size: 224
projection: 512
text_model: ViT-B-32-quickgelu
