"""A model whose answers a test knows beforehand, since its logits are an image's mean colour."""

import numpy as np
import torch
from PIL import Image

from carom.models.exported import Model
from carom.models.settings import Tuning
from support.configs import architecture

CLASSES = ["red", "Leaf_Green", "blue"]
SCALE = 40


def tiny_model(classes=CLASSES):
    model = Model(architecture("tiny"), None, Tuning("head"), classes)
    torch.nn.init.normal_(model.head.weight, generator=torch.Generator().manual_seed(0))
    return model.eval()


def colour_model(classes=CLASSES):
    model = tiny_model(classes)
    model.forward = lambda images: images.double().mean((2, 3)) / SCALE
    return model


def probabilities(colours):
    powers = np.exp(np.asarray(colours) / SCALE)
    return powers / powers.sum(-1, keepdims=True)


def plain(colour):
    return Image.new("RGB", (12, 9), tuple(map(int, colour)))
