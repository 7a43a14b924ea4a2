"""`carom evaluate`: a model's scores on labelled images."""

import argparse
from collections.abc import Sequence

from carom.api.evaluate import evaluate
from carom.cli.arguments import add_device, add_model, add_reading, add_weights, reading_of, user_path
from carom.progress import printing_the_log, warnings_in_the_log
from carom.records.files import require_apart
from carom.report.evaluation.files import require_output


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    for path in options.output:
        require_output(path)
        require_apart(path, options.data)
    with printing_the_log(), warnings_in_the_log():
        evaluation = evaluate(
            options.model, options.data, device=options.device, weights=options.weights, **reading_of(options)
        )
    print(evaluation, end="\n\n")
    for path in options.output:
        evaluation.save(path)
        print(f"Wrote {path}.")
    if not options.output:
        print("For the mistakes, the confusion matrix and the calibration, add -o FILE.html.")


def _parser() -> argparse.ArgumentParser:
    about = "Score a model on labelled images, by class and domain, and show its mistakes."
    parser = argparse.ArgumentParser(prog="carom evaluate", description=about)
    add = parser.add_argument
    add_model(parser)
    add(
        "data",
        type=user_path,
        metavar="DATA",
        help="<class>/<image> or <domain>/<class>/<image> folders, a manifest, list files or parquet",
    )
    add(
        "-o",
        "--output",
        action="append",
        default=[],
        type=user_path,
        metavar="FILE",
        help="a page (.html), the scores (.json), or a row for each image (.csv); may be repeated",
    )
    add_device(parser)
    add_weights(parser)
    add_reading(parser)
    return parser
