"""A fit's report: a summary for the terminal, a page, and JSON."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from carom.data.names import counted, some
from carom.errors import InputError
from carom.records.files import require_replaceable, write_bytes
from carom.records.fit import FIT, Estimate, FitResults
from carom.report.document import Block, Bullets, Heading, Paragraph, Picture, Table
from carom.report.formats.terminal import text_of

FORMAT = 1
_KIND = "carom fit"
_MARKS = {".html": f"<title>{_KIND}: ", ".json": f'"kind": "{_KIND}"'}
HEADS = {FIT: "carom fit", "zero_shot": "zero-shot", "probe": "plain probe", "lora": "always LoRA"}
_CANDIDATES = {
    "zero_shot": "Zero-shot, from the class names",
    "zero_shot_centred": "Zero-shot, centred on the training images",
    "gda": "GDA on the final feature",
    "probe_strong": "Logistic regression, strong penalty",
    "probe_medium": "Logistic regression, medium penalty",
    "probe_weak": "Logistic regression, weak penalty",
    "anchored": "Logistic regression, anchored to zero-shot",
    "class_shares": "The classes' shares alone",
}


@dataclass(frozen=True)
class FitReport(FitResults):
    """What a fit found. Printing it gives a table, and `save` writes all of it."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a page (.html) or the figures (.json)."""
        require_output(path := Path(path).expanduser())
        if path.suffix.lower() == ".json":
            text = (
                json.dumps({"kind": _KIND, "format": FORMAT} | asdict(self), indent=1, allow_nan=False) + "\n"
            )
        else:
            from carom.report.formats.html import page

            text = page(f"{_KIND}: {path.stem}", _page_blocks(self))
        write_bytes(path, text.encode(errors="backslashreplace"))

    def __str__(self) -> str:
        return text_of([Paragraph(_headline(self)), _site_table(self), Paragraph(self.lora)]).rstrip()


def require_output(path: Path) -> None:
    """Refuses a path with another ending, or with a file that is not an earlier fit's report."""
    if (mark := _MARKS.get(path.suffix.lower())) is None:
        raise InputError(f"A report's name must end in .html or .json, and {path} does not.")
    require_replaceable(path, f"a report that `{_KIND}` wrote", lambda start: mark.encode() in start)


def stale_reports(model: Path) -> str:
    """Warns of a fit's reports beside a model that something else has written. Empty if there are none."""
    stale = []
    for ending, mark in _MARKS.items():
        with suppress(OSError):
            if (path := model.with_suffix(ending)).is_file():
                with path.open("rb") as file:
                    stale += [path] if mark.encode() in file.read(4096) else []
    if not stale:
        return ""
    return (
        f"warning: the report in {' and '.join(map(str, stale))} describes an earlier model, and not "
        f"the new {model}. Delete it, or move it away."
    )


def _page_blocks(fit: FitResults) -> list[Block]:
    from carom.report.evaluation.draw import reliability
    from carom.report.figures import site_dots

    expected, across = fit.expected, len(fit.sites) > 1
    blocks: list[Block] = [Heading(1, "What to expect of this model"), Paragraph(_headline(fit))]
    if fit.warnings:
        blocks += [Heading(2, "Warnings"), Bullets(fit.warnings)]
    rows = expected.by_site | ({"mean of the sites": expected.mean} if across else {})
    dots = {
        site: {HEADS[head]: (own.value, *own.interval) for head, own in row.items()}
        for site, row in rows.items()
    }
    method = (
        "Each site is scored by a fit to the others"
        if across
        else "Each fold is scored by a fit to the others"
    )
    calibration = "The probabilities could not be calibrated: no class has images enough to hold some out."
    if fit.calibrated:
        calibration = (
            f"The probabilities are scaled to suit held-out {'sites' if across else 'images of this site'}."
        )
    return [
        *blocks,
        Heading(2, "Accuracy at held-out sites" if across else "Accuracy in the domain"),
        Picture("Accuracy with 95% intervals.", partial(site_dots, dots)),
        _site_table(fit),
        Paragraph(
            f"{method}, which made all its choices without it. The saved model learnt from all images. The "
            "intervals take the images as independent, and do not include how much sites differ."
        ),
        Heading(2, "Calibration"),
        Paragraph(
            f"{calibration} On held-out images, confidence and accuracy differ by "
            f"{100 * expected.calibration_error:.1f} points on average."
        ),
        Picture(
            "Accuracy against confidence. Below the diagonal, the model is too sure.",
            partial(reliability, expected.reliability),
        ),
        Heading(2, "The blend"),
        Paragraph(
            "The model's logits are the weighted sum of these heads'. Their accuracies chose the weights, so "
            "the best of them flatters itself: the table above is the one to trust."
        ),
        _candidate_table(fit),
        Paragraph(fit.lora),
        Heading(2, "Data and model"),
        Bullets(
            [
                f"Data: {fit.data}",
                f"{counted(len(fit.classes), 'class')}: {some(fit.classes, 40)}",
                f"Backbone: {fit.arch}",
                f"Time: {fit.seconds:.0f} s on {fit.device}",
            ]
        ),
    ]


def _headline(fit: FitResults) -> str:
    expected = fit.expected
    if not fit.calibrated:
        return (
            "The accuracy cannot be estimated, nor the probabilities calibrated: no held-out image was of a "
            "class that was also trained on. Add images, or score the model with `carom evaluate`."
        )
    if len(fit.sites) == 1:
        text = (
            f"Accuracy is {_estimate(expected.mean[FIT], '%')} by cross-validation. This figure is "
            "in-domain: the data has one site, and at another it may be much lower."
        )
    else:
        low, *_, high = sorted(100 * row[FIT].value for row in expected.by_site.values())
        text = (
            f"At a site that it has not seen, expect about {100 * fit.accuracy:.1f}% (leave-one-site-out). "
            f"The {len(fit.sites)} held-out sites gave {low:.1f}% to {high:.1f}%."
        )
    gains = [
        f"{_estimate(own, ' points', '+')} against {words}"
        for head, words in (("zero_shot", "zero-shot"), ("probe", "a plain probe"))
        if (own := expected.gains.get(head))
    ]
    text = f"{text} That is {', and '.join(gains)}."
    if expected.balanced_accuracy < fit.accuracy - 0.05:
        text += (
            f" Rare classes do worse: with all classes weighed alike, it is {expected.balanced_accuracy:.1%}."
        )
    return text


def _site_table(fit: FitResults) -> Table:
    expected, across = fit.expected, len(fit.sites) > 1
    rows = [
        [site, f"{fit.sites[site]:,}", *map(_estimate, row.values())]
        for site, row in expected.by_site.items()
    ]
    if across:
        rows.append(["mean", f"{sum(fit.sites.values()):,}", *map(_estimate, expected.mean.values())])
    return Table(
        [["held-out site" if across else "site", "images", *map(HEADS.__getitem__, expected.mean)], *rows]
    )


def _candidate_table(fit: FitResults) -> Table:
    names = _CANDIDATES | {
        f"gda_middle_{part}": f"GDA on the final feature and block {block}"
        for part, block in enumerate(fit.middle, 1)
    }
    rows = [
        [names[name], "-" if own.accuracy is None else f"{100 * own.accuracy:.1f}", f"{own.weight:.2f}"]
        for name, own in fit.candidates.items()
    ]
    return Table([["candidate", "accuracy", "weight"], *rows])


def _estimate(estimate: Estimate, unit: str = "", sign: str = "") -> str:
    value, low, high = (f"{100 * number:{sign}.1f}" for number in (estimate.value, *estimate.interval))
    # Resampling images that all agree gives no width, which is no certainty.
    return f"{value}{unit}" if low == high else f"{value}{unit} ({low} to {high})"
