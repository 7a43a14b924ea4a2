"""`carom adapt`: a model for a new site, from that site's images."""

import argparse
import sys
from collections.abc import Sequence

from carom.cli.arguments import add_device, add_model, add_reading, add_weights, reading_of, user_path
from carom.errors import InputError
from carom.models.endings import require_model_path
from carom.progress import printing_the_log, warnings_in_the_log
from carom.records.files import require_apart
from carom.report.fit import stale_reports


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    require_model_path(options.output)
    if options.output.exists() and options.model.exists() and options.output.samefile(options.model):
        raise InputError(f"Give the adapted model another name than {options.model}, which other sites need.")
    require_apart(options.output, options.weights)
    # Imported only now, so that a mistake is reported before torch loads.
    from carom.api.adapt import adapt

    with printing_the_log(), warnings_in_the_log():
        model = adapt(
            options.model,
            options.images,
            options.labels,
            device=options.device,
            weights=options.weights,
            **reading_of(options),
        )
    model.save(options.output)
    same = "" if model.report.changed else ", the same model as before"
    print(f"\n{model.report}\n\nWrote {options.output}{same}.")
    if warning := stale_reports(options.output):
        print(warning, file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    about = "Fit a model to a new site, from its unlabelled images, a few labelled ones, or both."
    parser = argparse.ArgumentParser(prog="carom adapt", description=about)
    add = parser.add_argument
    add_model(parser)
    add("--images", type=user_path, metavar="FOLDER", help="unlabelled images, at any depth; 200 are plenty")
    add(
        "--labels",
        type=user_path,
        metavar="DATA",
        help="labelled images, as <class>/<image> folders or a manifest",
    )
    add("-o", "--output", type=user_path, required=True, metavar="NEW", help="a .safetensors file")
    add_device(parser)
    add_weights(parser)
    add_reading(parser)
    return parser
