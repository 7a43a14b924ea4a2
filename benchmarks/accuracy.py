"""Accuracy on real CLIP: zero-shot beside the published figures, and the short recipe beside its baselines.

`zero_shot` needs Office-31 under CAROM_DATA, as office31/DOMAIN/CLASS. `recipe` takes any dataset's folder.
Running either again resumes it, and reads what is finished.
"""

import argparse
import os
from pathlib import Path
from statistics import fmean

import numpy as np
from setting import planned
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import carom
from carom.api.assemble import build_data, build_model, read_splits
from carom.config.overrides import text_override
from carom.data.loaders import FixedBatches
from carom.engine.devices import one_device
from carom.records.result import Result
from carom.report.formats.terminal import table

# From jindongwang/transferlearning, code/clip/README.md: dslr and webcam, whole.
PUBLISHED = {"vit_b32": (81.12, 81.01), "vit_b16": (79.72, 80.38), "vit_l14": (86.75, 83.52)}
PROMPTS = {"method": "erm", "tuning": "deep", "head_init": "zero", "steps": 100}
RECIPES = {
    "Zero-shot": {"method": "zero_shot", "views": 1},
    "experiment=laptop": {},
    "Prompts in the last 3 blocks, from the store": PROMPTS,
    "Prompts in all blocks, from pixels": PROMPTS | {"tuning.blocks": None, "views": None},
}


def zero_shot(options: argparse.Namespace) -> list[list[str]]:
    root = Path(os.environ.get("CAROM_DATA", "data"), "office31")
    rows = [["arch", "dslr", "published", "webcam", "published"]]
    for arch in options.arch:
        results = carom.train(
            dataset={"name": "folder", "root": root, "domains": ["dslr", "webcam"]},
            arch={"name": arch, "resize": "native"},
            method="zero_shot",
            template="a picture of a {}",
            views=1,
            trainer={"precision": options.precision},
            output_dir=options.output_dir,
            multirun=True,
        )
        pairs = zip(map(whole_domain, results), PUBLISHED[arch], strict=True)
        rows.append([arch, *(f"{value:.2f}" for pair in pairs for value in pair)])
    return rows


def whole_domain(result: Result) -> float:
    [candidate], sizes = result.candidates, result.data["domains"][result.test_domain]
    right = (
        candidate.target_in_accuracy * sizes["in"] + candidate.out_accuracy[result.test_domain] * sizes["out"]
    )
    return 100 * right / sizes["images"]


def recipe(options: argparse.Namespace) -> list[list[str]]:
    # Every dataset is called "folder", so each needs an output_dir of its own.
    found, options.output_dir = {}, Path(options.output_dir, options.root.resolve().name)
    for name, own in RECIPES.items():
        data = {"name": "folder", "root": options.root}
        results = carom.train(
            dataset=data, experiment="laptop", output_dir=options.output_dir, multirun=True, **own
        )
        if results[0].warmup_accuracy:
            found[f"{name}, its warm-up"] = [result.warmup_accuracy["source_val"] for result in results]
        found[name] = [result.target_accuracy["source_val"] for result in results]
    domains = [result.test_domain for result in results]
    found["Logistic regression"] = [probe(options, domain) for domain in domains]
    rows = [[name, *(f"{100 * a:.1f}" for a in (*own, fmean(own)))] for name, own in found.items()]
    return [["source_val", *domains, "mean"], *rows]


def probe(options: argparse.Namespace, target: str) -> float:
    """scikit-learn on the unit features of the sources' in splits. Their out splits choose the penalty."""
    texts = {"dataset.root": options.root, "test_domain": target, "output_dir": options.output_dir}
    whole = ["tuning=head", "views=1", "head_init=zero", "eval_images=null", "sample_size=1000000000"]
    given = [text_override(key, str(text)) for key, text in texts.items()]
    settings = planned(["dataset=folder", "experiment=laptop", *given, *whole])
    splits = read_splits(settings)
    with one_device(settings.hardware, settings.output_dir) as runtime:
        data = build_data(
            settings, splits, runtime, build_model(settings, splits.class_words).to(runtime.device)
        )

    def arrays(batches: FixedBatches) -> tuple[np.ndarray, list[int]]:
        return normalize(np.concatenate([features for features, _ in batches])), batches.labels

    train, checks = arrays(data.sample), [arrays(split) for split in data.source_splits.values()]
    fits = [LogisticRegression(C=C, max_iter=5000).fit(*train) for C in np.logspace(-1, 4, 11)]
    best = max(fits, key=lambda fit: fmean(fit.score(*check) for check in checks))
    return best.score(*arrays(data.held_out_in[target]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-dir", default="multirun/.accuracy")
    studies = parser.add_subparsers(required=True)
    (published := studies.add_parser("zero_shot")).set_defaults(study=zero_shot)
    published.add_argument("--arch", nargs="+", default=list(PUBLISHED), choices=list(PUBLISHED))
    published.add_argument("--precision", default="bf16-mixed")
    (short := studies.add_parser("recipe")).set_defaults(study=recipe)
    short.add_argument("root", type=Path)
    arguments = parser.parse_args()
    print(f"\n{table(arguments.study(arguments))}")
