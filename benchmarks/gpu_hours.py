"""The arithmetic of `sweep=paper`, from each job's passes and the model's counted operations."""

from collections import Counter

from carom.config.compose import compose
from carom.config.presets import preset_model
from carom.data.benchmarks import BENCHMARKS
from carom.engine.cost import model_cost
from carom.report.formats.terminal import table

# Gradient passes over a minibatch that fits in one micro-batch. BOA's warm-up is SAM's run, made once.
PASSES_A_STEP = {"erm": 1, "coral": 1, "sam": 2, "gsam": 2, "sagm": 2, "disam": 2, "boa": 0}
# Gradient and loss passes over the sample, as measured on PACS.
PASSES_A_WALL = 1.1, 1.4
# Assumed, not measured: the operations a second that a GPU sustains on this model. A V100 has no bf16.
RATES = {"A100": {"bf16": 120e12, "float32": 14e12}, "V100": {"bf16": 11e12, "float32": 11e12}}


def operations(name: str) -> tuple[float, float]:
    """For one image: with the backward pass, and without."""
    cost = model_cost(*preset_model(name), classes=10)
    return cost.frozen + cost.gradient, cost.frozen + cost.forward


def images(dataset: str) -> Counter[str]:
    """How many go through the model in all of a dataset's jobs, by stage and kind of pass."""
    config = compose("train", [f"dataset={dataset}", "sweep=paper"])
    sizes, counts = list(BENCHMARKS[dataset].images.values()), Counter[str]()
    out_splits, candidates = sum(size // 5 for size in sizes), -(-config.steps // config.eval_every) + 1
    for target in sizes * len(config.sweep.seed):
        for method in config.sweep.method:
            counts["steps"] += PASSES_A_STEP[method] * config.steps * config.batch_size * (len(sizes) - 1)
            counts["scoring"] += out_splits * (config.bounces if method == "boa" else candidates)
            # At most: each of three rules may choose another model, and for BOA also among its warm-up's.
            counts["scoring"] += (target - target // 5) * (5 if method == "boa" else 3)
        counts["billiard gradient"] += config.sample_size * (1 + config.K + config.bounces * PASSES_A_WALL[0])
        counts["billiard loss"] += config.sample_size * (1 + config.bounces * PASSES_A_WALL[1])
    return counts


if __name__ == "__main__":
    both, forward = operations("vit_b16")
    print(
        f"ViT-B/16, an image: {both / 1e9:.1f} GFLOP with the backward pass, and {forward / 1e9:.1f} without."
    )
    counted = {name: images(name) for name in BENCHMARKS}
    counted["all"] = sum(counted.values(), Counter())
    rows = [["millions of images", *counted["all"], *(f"{gpu} hours" for gpu in RATES)]]
    for name, counts in counted.items():
        precise = counts["billiard gradient"] * both + (counts["billiard loss"] + counts["scoring"]) * forward
        hours = [
            (counts["steps"] * both / rate["bf16"] + precise / rate["float32"]) / 3600
            for rate in RATES.values()
        ]
        rows.append(
            [name, *(f"{count / 1e6:.1f}" for count in counts.values()), *(f"{each:.0f}" for each in hours)]
        )
    print(table(rows))
