"""confusion.csv: for each rule's model, a row for each class with its accuracy and what it was taken for."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from carom.records.cells import csv_text
from carom.records.files import write_bytes

FORMAT = 1


def write_confusion(
    path: Path, classes: Sequence[str], labels: Sequence[int], predictions: Mapping[str, Sequence[int]]
) -> None:
    def rows() -> Iterator[list[object]]:
        yield ["rule", "class", "images", "accuracy", *(f"predicted/{name}" for name in classes), "format"]
        for rule, predicted in predictions.items():
            pairs = Counter(zip(labels, predicted, strict=True))
            for label, name in enumerate(classes):
                counts = [pairs[label, other] for other in range(len(classes))]
                images = sum(counts)
                yield [rule, name, images, counts[label] / images if images else "", *counts, FORMAT]

    write_bytes(path, csv_text(rows()).encode(errors="backslashreplace"))
