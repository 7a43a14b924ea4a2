"""The store's costs beside their baselines, in turns, on CLIP ViT-B/32's real weights.

Arguments are overrides, as for `carom train`. Office-31 must be under CAROM_DATA, as office31/DOMAIN/CLASS.
"""

import multiprocessing
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import open_clip
import torch
import torch.nn.functional as F
from setting import planned, timed
from speed import MATRIX_PRODUCTS
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from carom.api.assemble import build_data, build_model, read_splits
from carom.config.settings import RunSettings
from carom.data.cache.folder import Cache
from carom.data.splits import Indices
from carom.engine.devices import Runtime, bf16_is_fast, one_device
from carom.engine.flat import FlatModel, Passes
from carom.engine.frozen import FrozenWork, backbone_digest
from carom.engine.memory import peak_memory, reset_peak_memory
from carom.engine.minibatch import Minibatch
from carom.engine.optimization import build_optimizer
from carom.progress import progress_bar, silence

ROOT = Path(os.environ.get("CAROM_DATA", "data"), "office31")
OFFICE = [
    "dataset=folder",
    f"dataset.root={ROOT}",
    "arch=vit_b32",
    "method=erm",
    "output_dir=multirun/.bench",
]
ROUNDS, FILLED = 5, 128


def in_turns(title: str, works: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Each work's median seconds. The first round only warms up."""
    seconds = defaultdict(list)
    with progress_bar(title, "rounds", ROUNDS + 1) as bar:
        for _ in range(ROUNDS + 1):
            for name, work in works.items():
                seconds[name].append(timed(work)[0])
            bar.update()
    return {name: median(times[1:]) for name, times in seconds.items()}


def stepper(settings: RunSettings, runtime: Runtime) -> Callable[[], None]:
    """A whole step of a run: its batch is read, and augmented if it is pixels, and Adam moves."""
    splits = read_splits(settings)
    model = build_model(settings, splits.class_words).to(runtime.device)
    data, flat = build_data(settings, splits, runtime, model), FlatModel(model)
    batches = data.training_batches(0)
    optimizer = build_optimizer(flat.trainable.values(), settings.schedule.lr, settings.optimization)

    def step() -> None:
        images, labels = (part.to(runtime.device).unflatten(0, (data.domains, -1)) for part in next(batches))
        _, gradient = Minibatch(flat, images, labels, runtime, Passes()).loss_and_gradient(flat.point())
        for name, piece in flat.split(gradient).items():
            flat.trainable[name].grad = piece
        optimizer.step()

    return step


def steps(overrides: list[str], precisions: list[str]) -> None:
    last = ["tuning.blocks=3", "views=1"]
    kinds = {"Prompts in all blocks, from pixels": [], "Prompts in 3, stored": last}
    kinds["LoRA in 3, stored"] = ["tuning=lora", *last]
    works, small = {}, ["batch_size=16", "max_images=32", "eval_images=1"]
    for precision in precisions:
        for kind, own in kinds.items():
            settings = planned([*overrides, *small, *own, f"trainer.precision={precision}"])
            with one_device(settings.hardware, settings.output_dir) as runtime:
                works[f"{kind}, {precision}"] = stepper(settings, runtime)
    seconds = in_turns("steps", works)
    print("\nA training step on 32 images:")
    for name, own in seconds.items():
        print(f"  {name}: {own:.3f} s, {next(iter(seconds.values())) / own:.1f}x. {products(works[name])}")


def products(work: Callable[[], object]) -> str:
    with torch.profiler.profile() as profiler:
        whole, _ = timed(work)
    times = {event.key: event.self_cpu_time_total / 1e6 for event in profiler.key_averages()}
    return f"Matrix products take {sum(times.get(name, 0) for name in MATRIX_PRODUCTS) / whole:.0%}."


def filler(overrides: list[str]) -> Callable[[Indices], FrozenWork]:
    """Fills an empty store with some of amazon's images."""
    settings = planned([*overrides, "tuning=head", "views=1", "arch.resize=native"])
    splits = read_splits(settings)
    with one_device(settings.hardware, settings.output_dir) as runtime:
        model = build_model(settings, splits.class_words).to(runtime.device)
    weights, scans = backbone_digest(model.features.backbone), splits.findings.scans

    def fill(indices: Indices) -> FrozenWork:
        cache = Cache(tempfile.mkdtemp(dir=settings.source.cache.folder))
        work = FrozenWork(model, settings.arch, weights, cache, scans, runtime)
        work.fill([(splits.catalog.domains[0], indices, 1)])
        return work

    return fill


def filling(overrides: list[str], precisions: list[str], device: torch.device) -> None:
    settings = planned(overrides)
    clip, _, transform = open_clip.create_model_and_transforms(
        settings.arch.text_model, pretrained=str(settings.weights), device=device
    )
    domain, images = settings.source.catalog().domains[0], ImageFolder(ROOT / "amazon", transform)
    indices = torch.linspace(0, len(domain) - 1, FILLED).long().numpy()
    images.samples = [(domain.files.describe(index), 0) for index in indices]

    @torch.no_grad()
    def encoded(workers: int) -> Tensor:
        batches = DataLoader(images, batch_size=settings.hardware.micro_batch, num_workers=workers)
        return torch.cat([clip.eval().encode_image(batch.to(device)).cpu() for batch, _ in batches])

    theirs = {f"open_clip, {workers} workers": partial(encoded, workers) for workers in (0, 2)}
    ours = {name: partial(filler([*overrides, f"trainer.precision={name}"]), indices) for name in precisions}
    seconds, expected = in_turns("filling", theirs | ours), encoded(0)
    print(f"\nThe final features of {FILLED} images, decoding included:")
    for name, own in seconds.items():
        note = ""
        if name in ours:
            found = torch.from_numpy(ours[name]().inputs([(domain, index) for index in indices]))
            least, gap = F.cosine_similarity(found, expected).min(), (found - expected).abs().max()
            note = f" The least cosine is {least:.5f}, and the largest difference {gap:.0e}."
        print(f"  {name}: {FILLED / own:.1f} images/s, {min(map(seconds.get, theirs)) / own:.2f}x.{note}")


def scale(overrides: list[str], images: int) -> str:
    """Fills a store of tokens and reads all of it, in a process of its own."""
    silence()
    settings = planned([*overrides, "tuning=lora", "tuning.blocks=3", "views=1", "trainer.precision=auto"])
    splits = read_splits(settings)
    domain, indices = splits.catalog.domains[0], splits.partition.domains[0].used[:images]
    with one_device(settings.hardware, settings.output_dir) as runtime:
        model = build_model(settings, splits.class_words).to(runtime.device)
    cache = Cache(tempfile.mkdtemp(dir=settings.source.cache.folder))
    work = FrozenWork(model, settings.arch, "", cache, splits.findings.scans, runtime)
    reset_peak_memory(runtime.device)
    fill, _ = timed(partial(work.fill, [(domain, indices, 1)]))
    batches = [[(domain, index) for index in indices[first : first + 32]] for first in range(0, images, 32)]
    read, _ = timed(lambda: [len(work.inputs(batch)) for batch in batches])
    peak = peak_memory(runtime.device) / 1e6
    return f"  {images:,} images: filled in {fill:.1f} s, read in {read:.3f} s. Peak memory: {peak:,.0f} MB."


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        overrides = [*OFFICE, f"cache_dir={folder}", *sys.argv[1:]]
        first = planned(overrides)
        with one_device(first.hardware, first.output_dir) as runtime:
            device = runtime.device
        print(f"CLIP ViT-B/32 at 224 pixels on {device}, with {torch.get_num_threads()} threads.")
        precisions = ["32-true", *["bf16-mixed"] * bf16_is_fast(device)]
        steps(overrides, precisions)
        filling(overrides, precisions, device)
        print("\nTen times the images:")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            # The short one twice, to show how far the machine's own speed drifts meanwhile.
            print(*pool.map(partial(scale, overrides), (256, 2560, 256)), sep="\n")
