"""Each of our costs beside its baseline, in turns, with the same data, threads and tolerance.

Arguments are overrides, as for `carom train`. PACS must be under CAROM_DATA.
"""

import sys
from collections import defaultdict
from functools import partial
from importlib.util import find_spec
from statistics import fmean, median

import torch
import torch.nn.functional as F
from plain import plain_twin
from setting import planned, timed, warmed_up
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from carom.api.assemble import build_model
from carom.billiard.analysis.controls import captured
from carom.billiard.geometry.bounce import bounce
from carom.billiard.geometry.krylov import Basis, lanczos
from carom.billiard.geometry.objective import Objective
from carom.billiard.geometry.play import advance, launch
from carom.billiard.geometry.search.golden import golden
from carom.billiard.geometry.table import Status
from carom.billiard.geometry.trajectory import Trajectory
from carom.billiard.sample import WeightedSample, sample_objective
from carom.billiard.settings import BilliardSettings
from carom.data.loaders import Batch
from carom.engine.data import DomainDataModule
from carom.models.classifier import Classifier
from carom.progress import progress_bar

MATRIX_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "mkldnn::_linear_pointwise")


def report(work: str, against: str, ours: float, theirs: float, note: str) -> None:
    ratio = f"{theirs / ours:.2f}x faster" if ours < theirs else f"{ours / theirs:.2f}x its time"
    print(f"\n{work}: {ours:.2f} s. {against}: {theirs:.2f} s. {ratio}.\n  {note}", flush=True)


def basis(model: Classifier, data: DomainDataModule, billiard: BilliardSettings) -> Trajectory:
    """curvlinops gets our model too, and skips its own check that passes agree."""
    objective = sample_objective(model, data.sample, data.runtime)
    start = objective.model.point()
    objective.loss_and_gradient(start)
    ours, trajectory = timed(partial(launch, objective, billiard))
    if find_spec("curvlinops") is None:
        print(f"\nA basis of K={billiard.K}: {ours:.2f} s. curvlinops is not installed, to compare with.")
        return trajectory
    from curvlinops import HessianLinearOperator

    assert WeightedSample.of(data.sample).weights.unique().tolist() == [1], (
        "sample_size must divide among the sources"
    )
    batches = list(data.sample)

    def by_curvlinops(batches: list[Batch]) -> Basis:
        moving, images = list(objective.model.trainable.values()), sum(len(labels) for _, labels in batches)
        loss = nn.CrossEntropyLoss()
        hessian = HessianLinearOperator(
            model, loss, moving, batches, check_deterministic=False, num_data=images
        )
        gradient = Objective(model, loss, batches).loss_and_gradient(start)[1].float()
        with sdpa_kernel(SDPBackend.MATH):
            return lanczos(lambda vector: hessian @ vector, gradient, billiard.K)

    # Its first call loads more of torch.
    by_curvlinops([(batches[0][0][:2], batches[0][1][:2])])
    theirs, exact = timed(partial(by_curvlinops, batches))
    target = Objective(model, F.cross_entropy, data.target_sample(320)).loss_and_gradient(start)[1]
    curves = [captured(each.project(target / target.norm())) for each in (trajectory.table.basis, exact)]
    gap = max(abs(a - b) for a, b in zip(*curves, strict=True))
    report(
        f"A basis of K={billiard.K}", "curvlinops", ours, theirs, f"The cosine curves differ by {gap:.4f}."
    )
    return trajectory


def bounces(
    model: Classifier, data: DomainDataModule, billiard: BilliardSettings, trajectory: Trajectory
) -> None:
    """The paper's search starts from each of our walls, so that both cross the same chords."""
    objective = sample_objective(model, data.sample, data.runtime)
    plain, found = (
        Objective(plain_twin(model), WeightedSample.loss, WeightedSample.of(data.sample)),
        defaultdict(list),
    )
    with progress_bar("bounces", "pairs", billiard.bounces) as bar:
        while trajectory.status is Status.ROLLING:
            table, ball = trajectory.table, trajectory.ball
            paper, wall = timed(partial(bounce, plain, table, ball, golden, billiard.h))
            ours, trajectory = timed(partial(advance, trajectory, objective, billiard))
            floor, _ = timed(partial(objective.loss_and_gradient, table.point(trajectory.ball.position)))
            for name, value in (
                ("paper", paper),
                ("ours", ours),
                ("floor", floor),
                ("golden", wall.loss_passes),
            ):
                found[name].append(value)
            bar.update()
    forward, _ = timed(partial(objective.loss, table.start))
    mean = {name: fmean(values) for name, values in found.items()}
    losses = [round(wall.loss_passes, 2) for wall in trajectory.walls]
    gradients = [wall.gradient_passes for wall in trajectory.walls]
    note = f"Loss passes a wall: {fmean(losses):.2f} against {mean['golden']:.1f}. Ours were {losses}."
    report("A bounce", "The paper's search on plain timm", mean["ours"], mean["paper"], note)
    note = f"Gradient passes at each wall: {gradients}. A loss pass takes {forward:.2f} s."
    report("A bounce", "One gradient pass", mean["ours"], mean["floor"], note)
    print(f"  {profile(model, *next(iter(data.sample)))}")


def step(model: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    moving, device = [p for p in model.parameters() if p.requires_grad], model.head.weight.device
    loss = F.cross_entropy(model(images.to(device)), labels.to(device))
    return torch.cat([piece.flatten() for piece in torch.autograd.grad(loss, moving)])


def profile(model: Classifier, images: Tensor, labels: Tensor) -> str:
    with torch.profiler.profile() as profiler:
        step(model, images, labels)
    times = {event.key: event.self_cpu_time_total for event in profiler.key_averages()}
    share = sum(times.get(name, 0) for name in MATRIX_PRODUCTS) / sum(times.values())
    return f"Matrix products take {share:.0%} of the CPU's time in our forward and backward pass."


def prompted(device: torch.device, images: int) -> None:
    settings = planned(["experiment=paper", "arch=vit_b32", "arch.pretrained=false"])
    model = build_model(settings, list("abcdefg")).to(device).eval()
    nn.init.normal_(model.head.weight, std=0.02)
    batch = torch.randint(256, (images, 3, 224, 224), dtype=torch.uint8), torch.randint(7, (images,))
    pair = model, plain_twin(model)
    first, second = (step(each, *batch) for each in pair)
    rounds = [[timed(partial(step, each, *batch))[0] for each in pair] for _ in range(5)]
    note = f"The gradients differ by {(first - second).norm() / second.norm():.0e}. {profile(model, *batch)}"
    report("Forward and backward, ViT-B/32", "Plain timm", *map(median, zip(*rounds, strict=True)), note)


if __name__ == "__main__":
    settings, model, data = warmed_up(sys.argv[1:])
    images, size = data.sample.images, settings.arch.image_size
    print(
        f"{images} images of {size} pixels on {data.runtime.device}, with {torch.get_num_threads()} threads."
    )
    bounces(model, data, settings.billiard, basis(model, data, settings.billiard))
    prompted(data.runtime.device, min(32, settings.hardware.micro_batch))
