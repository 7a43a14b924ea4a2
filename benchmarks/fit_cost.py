"""What `carom fit` costs: its time beside one open_clip pass, and its memory on 100,000 stored features.

Each row is a fresh process with a cache of its own. It needs signs12 under CAROM_DATA, and an idle machine.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

ROOT = Path(os.environ.get("CAROM_DATA", "data"), "signs12")
IMAGES, CLASSES, SITES = 100_000, 345, 6


def open_clip_pass() -> None:
    import open_clip
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder

    from carom.config.presets import named_architecture
    from carom.models.backbones.locate import locate_weights

    arch = named_architecture("vit_b32")
    clip, _, transform = open_clip.create_model_and_transforms(
        arch.text_model, str(locate_weights(arch, True, True))
    )
    images, clock = ImageFolder(ROOT, transform), time.perf_counter()
    with torch.no_grad():
        for batch, _ in DataLoader(images, batch_size=32):
            clip.eval().encode_image(batch)
    print(f"open_clip's pass over {len(images):,} images, once loaded: {time.perf_counter() - clock:.1f} s")


def generated() -> tuple[np.ndarray, list[str], list[int]]:
    """Images of four pixels, which only name the generated features in the store."""
    random = np.random.default_rng(0)
    labels, sites = random.integers(CLASSES, size=IMAGES), random.integers(SITES, size=IMAGES)
    return (
        random.integers(256, size=(IMAGES, 3, 2, 2), dtype=np.uint8),
        [f"kind {n} of thing" for n in labels],
        sites.tolist(),
    )


def fill_store() -> None:
    from carom.api.fit import runtime_on
    from carom.config.presets import named_architecture
    from carom.data.cache.folder import Cache
    from carom.data.inputs import read_labelled
    from carom.engine.frozen import View
    from carom.heads.inputs import store_of
    from carom.heads.models import frozen_model

    images, random = read_labelled(generated(), Cache(), training=True), np.random.default_rng(1)
    model = frozen_model(named_architecture("vit_b32"), images.catalog.classes)
    means = 0.1 * random.standard_normal((CLASSES, model.head.in_features), np.float32)
    with store_of(model, images, Cache(), runtime_on("cpu")) as work:
        for domain, index in images.samples:
            feature = means[domain.labels[index]] + random.standard_normal(means.shape[1], np.float32)
            work.store.write(work._name(View(domain, index, 0)), feature)


def large_fit() -> None:
    import carom

    report = carom.fit(generated(), device="cpu").report
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{IMAGES:,} stored features in {CLASSES} classes: {report.seconds:.0f} s, {peak:.2f} GB at most")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"CAROM_CACHE": folder}
        subprocess.run([sys.executable, __file__, "open_clip_pass"], check=True)
        command = [
            Path(sys.executable).with_name("carom"),
            "fit",
            ROOT,
            "--device=cpu",
            "-o",
            Path(folder, "m.safetensors"),
        ]
        for name in ("from an empty store", "again"):
            clock = time.perf_counter()
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
            print(
                f"carom fit, {name}, with its start and its report: {time.perf_counter() - clock:.1f} s",
                flush=True,
            )
        for part in ("fill_store", "large_fit"):
            subprocess.run([sys.executable, __file__, part], env=environment, check=True)


if __name__ == "__main__":
    {"open_clip_pass": open_clip_pass, "fill_store": fill_store, "large_fit": large_fit, "all": main}[
        [*sys.argv, "all"][1]
    ]()
