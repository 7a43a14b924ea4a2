"""How a copy of a benchmark differs from the published one, and what that does to its splits."""

import re
from collections.abc import Sequence
from itertools import pairwise

from carom.data.benchmarks import Benchmark
from carom.data.catalog import Domain
from carom.data.names import some

# Rows of a parquet file that kept no file names, and the edition of VLCS that has numbered class folders.
_RENAMED = re.compile(r"/(row-\d{8}|(train|crossval|test|full)_imgs_\d+)(\.\w+)?$")


def class_differences(classes: Sequence[str], benchmark: Benchmark) -> list[str]:
    extra, absent = sorted({*classes} - {*benchmark.classes}), sorted({*benchmark.classes} - {*classes})
    parts = [f"{verb} {some(names, 5)}" for verb, names in (("lacks", absent), ("adds", extra)) if names]
    if not parts:
        return []
    return [f"Of {benchmark.title}'s {len(benchmark.classes)} classes, this copy {'; it '.join(parts)}."]


def split_differences(domains: Sequence[Domain], classes: Sequence[str], benchmark: Benchmark) -> list[str]:
    """The reasons why this copy's splits are not DomainBed's.

    A split depends on a domain's index, on its count, and on the order of its class and file names.
    """
    reasons = []
    counts = {domain.name: len(domain) for domain in domains}
    if list(counts) != list(benchmark.images)[: len(counts)]:
        reasons.append("the domains are not numbered as there")
    published = benchmark.images
    wrong = {name: count for name, count in counts.items() if count != published.get(name, count)}
    if wrong and counts != benchmark.images_in_papers:
        listed = ", ".join(
            f"{name} has {count:,} images for {published[name]:,}" for name, count in wrong.items()
        )
        if benchmark.defined_by_lists and all(count > published[name] for name, count in wrong.items()):
            listed += (
                " (put the official <domain>_train.txt and _test.txt beside the domains to drop duplicates)"
            )
        reasons.append(listed)
    if renamed := [domain.name for domain in domains if _is_renamed(domain, benchmark)]:
        reasons.append(f"the files of {some(renamed)} lack their original names, which fix the order")
    if not {*classes} <= {*benchmark.classes}:
        reasons.append("some classes have other names, which changes the order")
    return reasons


def _is_renamed(domain: Domain, benchmark: Benchmark) -> bool:
    usual = re.compile(rf"[^/]*/(?:{benchmark.file_names})\.\w+")
    probes = domain.keys[:: -(-len(domain) // 100)]
    if 2 * sum(bool(usual.fullmatch(key)) for key in probes) < len(probes):
        return True
    return any(key == last or _RENAMED.search(key) for last, key in pairwise(domain.keys))
