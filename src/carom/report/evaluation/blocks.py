"""An evaluation as blocks of a report: a summary for the terminal, and all of it for the page."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL.Image import Image

from carom.data.names import counted, some
from carom.records.evaluation import Results, Scores
from carom.report.document import Block, Bullets, Heading, Paragraph, Picture, Table

# More classes than this fit neither a screen of text nor a matrix with names and counts.
_NAMED_CLASSES = 32
_WORST_CLASSES = 10
_CONFUSIONS = 20


def summary_blocks(results: Results) -> list[Block]:
    """The scores, by domain and by class. Of many classes, only the worst are listed."""
    blocks: list[Block] = [_headline(results), _score_table(results)]
    rows = _class_table(results).rows
    if len(results.by_class) <= _NAMED_CLASSES:
        return [*blocks, Table(rows)]
    worst = Paragraph(f"The worst {_WORST_CLASSES} of {len(results.by_class):,} classes:")
    return [*blocks, worst, Table(rows[: _WORST_CLASSES + 1])]


def page_blocks(results: Results, thumbnails: Sequence[Image]) -> list[Block]:
    """All of the results. `thumbnails` show their mistakes."""
    # Imported here, so that text output does not load matplotlib.
    from carom.report.evaluation import draw

    blocks: list[Block] = [
        Heading(1, "Evaluation"),
        _headline(results),
        Bullets([f"Model: {results.model}", f"Data: {results.data}"]),
    ]
    if results.warnings:
        blocks += [Heading(2, "Warnings"), Bullets(results.warnings)]
    blocks += [
        Heading(2, "Scores by domain" if len(results.by_domain) > 1 else "Scores"),
        _score_table(results),
        Paragraph(
            "All are in per cent but the log loss. Balanced accuracy and macro F1 give each class in the "
            "data the same weight. The interval takes the images as independent, so it is too narrow if "
            "many show the same object."
        ),
        Heading(2, "Most confident mistakes"),
    ]
    if results.mistakes:
        caption = "Each image's true class, then the model's answer. Look for wrong labels here."
        rows = [
            [f"{number}. {each.path}", each.domain, each.true, each.predicted, _percent(each.confidence)]
            for number, each in enumerate(results.mistakes, 1)
        ]
        blocks += [
            Picture(caption, partial(draw.gallery, results.mistakes, thumbnails)),
            Table([["image", "domain", "true", "predicted", "confidence"], *rows]),
        ]
    else:
        blocks.append(Paragraph("The model made no mistake."))
    blocks += [
        Heading(2, "Calibration"),
        Paragraph(_calibration(results)),
        Picture(
            "Accuracy against confidence, with 95% intervals. Below the diagonal, the model is too sure.",
            partial(draw.reliability, results.reliability),
        ),
        Heading(2, "Confusion"),
        *_confusion_blocks(results),
        Heading(2, "Classes, the worst first"),
        _class_table(results),
    ]
    if absent := [name for name in results.classes if name not in results.by_class]:
        blocks.append(Paragraph(f"The data has no images of the model's classes {some(absent, 20)}."))
    return blocks


def _headline(results: Results) -> Paragraph:
    text = (
        f"Accuracy {_percent(results.accuracy)}% (95% interval {_span(results.interval)}) on "
        f"{counted(results.images, 'image')} of {counted(len(results.by_class), 'class')}."
    )
    if unknown := sum(results.unknown_classes.values()):
        strict = results.accuracy * results.images / (results.images + unknown)
        text += f" Counting {counted(unknown, 'image')} of unknown classes as wrong, {_percent(strict)}%."
    return Paragraph(text)


def _score_table(results: Results) -> Table:
    groups: list[tuple[str, Scores]] = [*results.by_domain.items()]
    if len(groups) > 1:
        groups.append(("all", results))
    if results.unseen:
        groups.append(("not trained on", results.unseen))
    header = ["domain", "images", "accuracy", "95% interval", "balanced", "macro F1", "calibration error"]
    rows = [
        [
            name,
            f"{own.images:,}",
            _percent(own.accuracy),
            _span(own.interval),
            *map(_percent, (own.balanced_accuracy, own.macro_f1, own.calibration_error)),
            f"{own.log_loss:.3f}",
        ]
        for name, own in groups
    ]
    return Table([[*header, "log loss"], *rows])


def _class_table(results: Results) -> Table:
    errors = _errors(results)
    rival = {
        name: f"{results.classes[row.argmax()]} ({row.max():,})" if row.any() else "-"
        for name, row in zip(results.classes, errors, strict=True)
    }
    rows = [
        [
            name,
            f"{own.images:,}",
            _percent(own.accuracy),
            _span(own.interval),
            "-" if own.precision is None else _percent(own.precision),
            _percent(own.f1),
            rival[name],
        ]
        for name, own in sorted(results.by_class.items(), key=lambda pair: pair[1].accuracy)
    ]
    return Table(
        [["class", "images", "accuracy", "95% interval", "precision", "F1", "most taken for"], *rows]
    )


def _calibration(results: Results) -> str:
    mean = sum(each.images * each.confidence for each in results.reliability) / results.images
    origin = "were calibrated when it was made" if results.calibrated else "are not calibrated"
    return (
        f"The model's mean confidence is {_percent(mean)}%, and its accuracy {_percent(results.accuracy)}%. "
        f"Among images of like confidence, the two differ by {_percent(results.calibration_error)} points on "
        f"average: this is the calibration error. The model's probabilities {origin}."
    )


def _confusion_blocks(results: Results) -> list[Block]:
    """The matrix. Where it is too large to read, also its worst part and a list of its largest cells."""
    from carom.report.evaluation import draw

    matrix, names = np.array(results.confusion), results.classes

    def named(caption: str, labels: Sequence[int]) -> Picture:
        rows = [label for label in labels if matrix[label].any()]
        return Picture(caption, partial(draw.named_confusion, matrix, names, rows, labels))

    colour = "The colour is the share of the true class's images."
    used = np.flatnonzero(matrix.any(0) | matrix.any(1)).tolist()
    if len(used) <= _NAMED_CLASSES:
        return [named(f"Images by true and predicted class. {colour}", used)]
    whole = f"All {len(names):,} classes, numbered in the model's order. {colour}"
    blocks: list[Block] = [Picture(whole, partial(draw.whole_confusion, matrix))]
    errors = _errors(results)
    largest = np.argsort(-errors, axis=None, kind="stable")[: min(np.count_nonzero(errors), _CONFUSIONS)]
    if not (pairs := [divmod(cell, len(names)) for cell in largest.tolist()]):
        return blocks
    shares = errors / matrix.sum(1, keepdims=True).clip(1)
    rows = [[names[pair[0]], names[pair[1]], f"{errors[pair]:,}", _percent(shares[pair])] for pair in pairs]
    # In the order of the pairs, which puts each class beside the one that it is taken for.
    confused = list(dict.fromkeys(label for pair in pairs for label in pair))[:_NAMED_CLASSES]
    return [
        *blocks,
        named(f"The classes in the most frequent confusions. {colour}", confused),
        Table([["true", "predicted", "images", "% of the true class"], *rows]),
    ]


def _errors(results: Results) -> np.ndarray:
    errors = np.array(results.confusion)
    np.fill_diagonal(errors, 0)
    return errors


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def _span(interval: tuple[float, float]) -> str:
    return " to ".join(map(_percent, interval))
