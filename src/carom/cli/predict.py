"""`carom predict`: labels for images, as CSV."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from carom.api.predict import predict
from carom.checks import PositiveInt, check
from carom.cli.arguments import add_weights, user_path
from carom.data.names import counted
from carom.errors import InputError
from carom.records.csv_files import csv_text
from carom.records.files import replacing


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    check("--batch-size", options.batch_size, PositiveInt)
    if options.output and options.output.suffix.lower() != ".csv":
        raise InputError(f"--output must end in .csv, and {options.output} does not.")
    predictions = predict(
        options.model,
        options.paths,
        device=options.device,
        batch_size=options.batch_size,
        weights=options.weights,
    )
    labelled = failed = 0
    with ExitStack() as stack:
        file = stack.enter_context(replacing(options.output)) if options.output else sys.stdout.buffer
        file.write(b"path,label,confidence,error\n")
        for path, label, confidence, error in predictions:
            # As ./-a.jpg, a name that starts like a formula is still a path.
            row = [f"./{path}" if path.lstrip()[:1] in "=+-@" else path, label, confidence, error]
            file.write(csv_text([row]).encode(errors="surrogateescape"))
            if error:
                failed += 1
            else:
                labelled += 1
    if options.output:
        print(f"Wrote {options.output}: {counted(labelled, 'image')} labelled.")
    if failed:
        raise InputError(f"{counted(failed, 'image')} could not be read. Their rows give the reasons.")


def _parser() -> argparse.ArgumentParser:
    about = "Label images with an exported model, as CSV: path, label, confidence, error."
    parser = argparse.ArgumentParser(prog="carom predict", description=about)
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a file that `carom export` wrote")
    add(
        "paths",
        nargs="+",
        type=user_path,
        metavar="PATH",
        help="an image, or a folder with images at any depth",
    )
    add("-o", "--output", type=user_path, metavar="FILE", help="default: standard output")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--batch-size", type=int, default=32, metavar="N", help="images in one pass (default: 32)")
    add_weights(parser)
    return parser
