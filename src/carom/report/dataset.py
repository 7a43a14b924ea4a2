"""What `carom data check` prints: counts, and everything odd about a dataset."""

from collections import Counter
from collections.abc import Sequence

from wcwidth import wcswidth

from carom.data.benchmarks import Benchmark
from carom.data.catalog import Catalog
from carom.data.findings import Findings
from carom.data.names import counted
from carom.report.document import visible
from carom.report.formats.terminal import table

_SHOWN = 20
_WIDTH = 110
_GAP = 2


def describe_counts(catalog: Catalog, benchmark: Benchmark | None) -> str:
    """Describes a dataset's layout, and counts its images by class and domain."""
    counts = [Counter(domain.labels) for domain in catalog.domains]
    rows = [
        ["class", *(domain.name for domain in catalog.domains)],
        *(
            [name, *(f"{held[label]:,}" if held[label] else "-" for held in counts)]
            for label, name in enumerate(catalog.classes)
        ),
        ["all", *(f"{len(domain):,}" for domain in catalog.domains)],
    ]
    if benchmark:
        published = [benchmark.images.get(domain.name, 0) for domain in catalog.domains]
        rows.append(["published", *(f"{count:,}" for count in published)])
        rows.append(
            [
                "difference",
                *(
                    f"{len(d) - count:+,}" if len(d) != count else "0"
                    for d, count in zip(catalog.domains, published, strict=True)
                ),
            ]
        )
    images = counted(sum(map(len, catalog.domains)), "image")
    return "\n".join(
        [
            f"{benchmark.title if benchmark else 'Dataset'}: {images} in {len(catalog.domains)} domains, of "
            f"{counted(len(catalog.classes), 'class')}",
            f"Layout: {catalog.layout} ({catalog.found})",
            "",
            _wrapped_table(rows),
        ]
    )


def describe_findings(findings: Findings, everything: bool) -> str:
    """Lists unreadable, damaged and duplicate images: the first few of each, or `everything`."""

    def section(title: str, lines: Sequence[str]) -> list[str]:
        shown = list(lines if everything else lines[:_SHOWN])
        if more := len(lines) - len(shown):
            shown.append(f"and {more:,} more, which --all lists")
        return [f"{title}: {f'{len(lines):,}' if lines else 'none'}", *(f"  {line}" for line in shown)]

    catalog = findings.catalog
    duplicates = [" = ".join(findings.describe(*sample) for sample in group) for group in findings.duplicates]
    lines = [
        *section("Unreadable images", findings.unreadable),
        *section("Damaged images that can be read in part", findings.damaged),
        *section("Images with exact copies in another domain", duplicates),
        *(
            f"Note: {name} holds exact copies of its own images ({count:,}), which may flatter validation."
            for name, count in findings.repeats.items()
        ),
        *(f"Note: {note}" for note in catalog.notes),
    ]
    if catalog.split_differs == ():
        lines.append(
            "Counts, classes and the form of file names are as published: the splits are DomainBed's."
        )
    return "\n".join(lines)


def _wrapped_table(rows: Sequence[Sequence[str]]) -> str:
    """Lays out a table in as many blocks as its width needs, each with the first column."""
    widths = [max(wcswidth(visible(cell)) for cell in column) for column in zip(*rows, strict=True)]
    blocks = [[0]]
    for column in range(1, len(widths)):
        if len(blocks[-1]) > 1 and sum(widths[c] + _GAP for c in blocks[-1]) + widths[column] > _WIDTH:
            blocks.append([0])
        blocks[-1].append(column)
    return "\n\n".join(table([[row[c] for c in block] for row in rows], _GAP) for block in blocks)
