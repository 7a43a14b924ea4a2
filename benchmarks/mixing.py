"""The time and memory that HGPrompt's weights take, once the sources' passes are stored.

The features are generated, at the paper's size: 12 sources, 1,000 samples and ViT-B/16's width.
"""

import itertools
import tempfile
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from setting import timed
from torch import Tensor

import carom
from carom.engine.memory import peak_memory
from carom.transfer.mixing.settings import ALIGNMENTS, H_SCORES

SOURCES, SAMPLES, WIDTH, CLASSES = 12, 1000, 768, 100
PROMPT = (12, 10, WIDTH)


def generated() -> dict[str, Tensor]:
    """Sources share most of their features, as one backbone's do, and each adds a little to the classes."""
    torch.manual_seed(0)
    labels, spectrum = torch.arange(SAMPLES) % CLASSES, torch.arange(1, WIDTH + 1) ** -0.5
    means = 0.3 * torch.randn(CLASSES, WIDTH) + 0.3 * torch.rand(SOURCES, 1, 1) * torch.randn(
        SOURCES, CLASSES, WIDTH
    )
    noise = torch.randn(SAMPLES, WIDTH) + 0.5 * torch.randn(SOURCES, SAMPLES, WIDTH)
    variances = (
        torch.randn(PROMPT) + 0.5 * torch.randn(SOURCES, *PROMPT) + 0.5 * torch.randn(SOURCES, 1, 1, 1)
    ).exp()
    features = F.layer_norm((means[:, labels] + noise) * spectrum, [WIDTH])
    return {"features": features, "labels": labels, "variances": variances}


def solve(path: Path, h_score: str, alignment: str) -> Tensor:
    return carom.mixture_weights(**load_file(path), h_score=h_score, alignment=alignment)


if __name__ == "__main__":
    print(f"{SOURCES} sources, {SAMPLES:,} samples, {WIDTH} dimensions, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as folder:
        save_file(generated(), path := Path(folder, "passes.safetensors"))
        for forms in itertools.product(H_SCORES, ALIGNMENTS):
            seconds, weights = timed(partial(solve, path, *forms))
            used = f"{int((weights > 1e-3).sum())} sources used, the largest weight {weights.max():.2f}"
            print("h_score={} alignment={}".format(*forms), f"{seconds:.1f} s, {used}", flush=True)
    print(f"Peak memory: {peak_memory(torch.device('cpu')) / 1e6:,.0f} MB.")
