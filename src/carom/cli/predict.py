"""`carom predict`: labels for images, as CSV."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from carom.api.predict import BATCH_SIZE, choose_device, label_images, open_model
from carom.api.predict_file import label_resumably, require_output, write_rows
from carom.checks import PositiveInt, check
from carom.cli.arguments import add_device, add_model, add_weights, user_path
from carom.cli.signals import GO_ON, Stopped
from carom.data.folder_images import images_under
from carom.data.names import counted, some
from carom.errors import InputError
from carom.progress import printing_the_log, warnings_in_the_log
from carom.records.files import is_stream, replacing
from carom.records.saved_batches import SavedBatches

if TYPE_CHECKING:
    from carom.models.exported import Model


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    check("--batch-size", options.batch_size, PositiveInt)
    check("--top-k", options.top_k, PositiveInt)
    if output := options.output:
        require_output(output)
    paths = []
    for images, notes in map(images_under, options.paths):
        paths += images
        for note in notes:
            print(f"warning: {note}", file=sys.stderr)
    device = choose_device(options.device)
    model = open_model(options.model, options.weights).to(device)
    top_k = min(options.top_k, len(model.classes))
    if output and not is_stream(output):
        failed = _write_file(model, paths, top_k, options)
        print(f"Wrote {output}: {counted(len(paths) - len(failed), 'image')} labelled.")
    else:
        with warnings_in_the_log(), replacing(output) if output else nullcontext(sys.stdout.buffer) as file:
            failed = write_rows(file, label_images(model, paths, options.batch_size, top_k), top_k)
    if failed:
        raise InputError(
            f"{counted(len(failed), 'image')} could not be read, as the rows say: {some(failed, 3)}."
        )


def _write_file(model: "Model", paths: list[str], top_k: int, options: argparse.Namespace) -> list[str]:
    saved = SavedBatches(options.output)
    found = label_resumably(model, options.model, paths, options.batch_size, top_k, saved)
    try:
        with printing_the_log(), warnings_in_the_log(), replacing(options.output) as file:
            failed = write_rows(file, found, top_k)
            # Something else may have taken the name meanwhile.
            require_output(options.output)
    except Stopped as stop:
        stop.message = GO_ON if saved.can_go_on else None
        raise
    saved.discard()
    return failed


def _parser() -> argparse.ArgumentParser:
    about = "Label images with a model, as CSV: path, label, confidence, error."
    parser = argparse.ArgumentParser(prog="carom predict", description=about)
    add = parser.add_argument
    add_model(parser)
    add(
        "paths",
        nargs="+",
        type=user_path,
        metavar="PATH",
        help="an image, or a folder with images at any depth",
    )
    add(
        "-o",
        "--output",
        type=user_path,
        metavar="FILE",
        help="a .csv file, which a stopped job goes on with (default: standard output)",
    )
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
