"""The whole model, from pixels to logits."""

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from carom.models.prompted import PromptedViT


class Classifier(nn.Module):
    """Deep prompts and a linear head on a frozen backbone.

    Images are RGB from 0 to 255, shape (batch, 3, size, size). The model normalises them as its weights
    expect, so that the data is the same for every backbone and stays in bytes until it is used.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: VisionTransformer, tokens: int, classes: int) -> None:
        super().__init__()
        self.features = PromptedViT(backbone, tokens)
        self.head = nn.Linear(self.features.feature_width, classes)
        # A random head sends the prompts large, meaningless gradients, which a short run never makes good.
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        preprocessing = vars(backbone)["pretrained_cfg"]
        for name in ("mean", "std"):
            self.register_buffer(
                name, 255 * torch.tensor(preprocessing[name]).view(3, 1, 1), persistent=False
            )

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features((images - self.mean) / self.std))
