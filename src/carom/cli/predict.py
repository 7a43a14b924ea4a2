"""`carom predict`: labels for images, as CSV."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from carom.api.predict import BATCH_SIZE, choose_device, label_images, open_model
from carom.checks import PositiveInt, check
from carom.cli.arguments import add_device, add_weights, user_path
from carom.data.given import find_images
from carom.data.names import counted
from carom.errors import InputError
from carom.records.csv_files import csv_text
from carom.records.files import replacing


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    check("--batch-size", options.batch_size, PositiveInt)
    check("--top-k", options.top_k, PositiveInt)
    if options.output and options.output.suffix.lower() != ".csv":
        raise InputError(f"--output must end in .csv, and {options.output} does not.")
    paths = [image for path in options.paths for image in find_images(path)]
    device = choose_device(options.device)
    model = open_model(options.model, options.weights).to(device)
    ranks = range(2, min(options.top_k, len(model.classes)) + 1)
    further = [f"{name}_{rank}" for rank in ranks for name in ("label", "confidence")]
    failed = 0
    with ExitStack() as stack:
        file = stack.enter_context(replacing(options.output)) if options.output else sys.stdout.buffer
        file.write(csv_text([["path", "label", "confidence", "error", *further]]).encode())
        # Each row is written as it comes, so that a long job can be watched and piped.
        for path, found in zip(
            paths, label_images(model, paths, options.batch_size, options.top_k), strict=True
        ):
            # As ./-a.jpg, a name that starts like a formula is still a path.
            place = f"./{path}" if path.lstrip()[:1] in "=+-@" else path
            others = [cell for pair in found.top_k[1:] for cell in pair] or [""] * len(further)
            row = [place, found.label, found.confidence, found.error, *others]
            file.write(csv_text([row]).encode(errors="surrogateescape"))
            failed += bool(found.error)
    if options.output:
        print(f"Wrote {options.output}: {counted(len(paths) - failed, 'image')} labelled.")
    if failed:
        raise InputError(f"{counted(failed, 'image')} could not be read. Their rows give the reasons.")


def _parser() -> argparse.ArgumentParser:
    about = "Label images with a model, as CSV: path, label, confidence, error."
    parser = argparse.ArgumentParser(prog="carom predict", description=about)
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a file that `carom fit`, `adapt` or `export` wrote")
    add(
        "paths",
        nargs="+",
        type=user_path,
        metavar="PATH",
        help="an image, or a folder with images at any depth",
    )
    add("-o", "--output", type=user_path, metavar="FILE", help="default: standard output")
    add(
        "--top-k",
        type=int,
        default=1,
        metavar="N",
        help="give the N likeliest classes, in the further columns label_2, confidence_2 and so on",
    )
    add_device(parser)
    add("--batch-size", type=int, default=BATCH_SIZE, metavar="N", help="images in one pass (default: 32)")
    add_weights(parser)
    return parser
