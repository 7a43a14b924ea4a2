# Two small blocks with random weights, for tests.
name: tiny
model: vit_tiny_patch16_224.augreg_in21k
hub: null
pretrained: false
patch_size: 4
image_size: 28
options: {patch_size: 4, embed_dim: 32, depth: 2, num_heads: 2}
