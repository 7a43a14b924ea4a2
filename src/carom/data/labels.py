"""One label map for all domains, and whether their class names can be trusted to mean the same."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

from carom.data.benchmarks import Benchmark
from carom.data.names import SPLITS, composed, counts_from_one, some, spelling_key, usual_spellings

# What pandas, R, databases and spreadsheets write into a cell that has no value.
_NO_VALUE = re.compile(r"NaN|nan|-?inf|NA|<NA>|N/A|n/a|NULL|\\N|#N/A|#[A-Z/0]+[!?]")


@dataclass(frozen=True)
class LabelMap:
    """The classes of a dataset.

    `labels` gives, for each domain, the label of each class name that was found there.
    """

    classes: tuple[str, ...]
    labels: dict[str, dict[str, int]]
    notes: list[str]


def label_map(
    found: Mapping[str, Counter[str]], class_map: Mapping[str, str], benchmark: Benchmark | None
) -> LabelMap:
    """Numbers the sorted classes of all domains together, so that a class that one lacks shifts no label."""
    aliases = {spelling_key(old): new for old, new in (benchmark.class_aliases if benchmark else {}).items()}
    mapping = {spelling_key(old): old for old in class_map}
    unused = set(class_map)

    def meaning(domain: str, name: str) -> str:
        if old := mapping.get(spelling_key(f"{domain}/{name}")) or mapping.get(spelling_key(name)):
            unused.discard(old)
            name = class_map[old]
        return aliases.get(spelling_key(name), name)

    meant = {domain: {name: meaning(domain, name) for name in names} for domain, names in found.items()}
    spellings = {spelling_key(name): name for name in (benchmark.classes if benchmark else ())}
    for domain, names in found.items():
        counts: Counter[str] = Counter()
        for name, count in names.items():
            counts[meant[domain][name]] += count
        spellings = usual_spellings(counts) | spellings
    classes = sorted({spellings[spelling_key(name)] for names in meant.values() for name in names.values()})
    label_of = {spelling_key(name): label for label, name in enumerate(classes)}
    labels = {
        domain: {name: label_of[spelling_key(new)] for name, new in names.items()}
        for domain, names in meant.items()
    }

    notes = []
    for domain, names in found.items():
        groups: dict[str, set[str]] = {}
        for name in names:
            groups.setdefault(spelling_key(name), set()).add(composed(name))
        if joined := [" and ".join(map(repr, sorted(group))) for group in groups.values() if len(group) > 1]:
            notes.append(f"{domain}: read as one class: {some(joined, 3)}.")
        if missing := sorted(set(range(len(classes))) - set(labels[domain].values())):
            notes.append(f"{domain} has no images of {some(classes[label] for label in missing)}.")
    if {"-1", "0"} <= {*classes}:
        notes.append("-1 is read as a class. If it marks images without a label, remove those.")
    if unused:
        notes.append(f"dataset.class_map names {some(sorted(unused))}, which no domain has.")
    return LabelMap(tuple(classes), labels, notes)


def is_missing_value(name: str) -> bool:
    return bool(_NO_VALUE.fullmatch(name))


def class_faults(labelling: LabelMap, published: Sequence[str], uneven: bool) -> list[str]:
    """Returns the reasons, if any, why the domains' classes cannot be trained on."""
    classes = labelling.classes
    present = {
        domain: {classes[label] for label in labels.values()} for domain, labels in labelling.labels.items()
    }
    if len(classes) < 2:
        return [f"The dataset has one class, {classes[0]!r}. Lay it out as <domain>/<class>/<image>."]
    if all(spelling_key(name) in SPLITS for name in classes):
        return [f"The folders {some(classes)} hold images without class folders. Add those, or a manifest."]
    if blank := next(filter(is_missing_value, classes), None):
        return [
            f"The class {blank!r} of {some(domain for domain, own in present.items() if blank in own)} looks "
            "like a missing value. Label those images or remove them. If it is a class, give it another "
            "name with dataset.class_map."
        ]
    for domain, own in present.items():
        elsewhere = set().union(*(theirs for other, theirs in present.items() if other != domain))
        if elsewhere and not own & elsewhere:
            return [
                f"The domain {domain!r} shares no class with the others: it has {some(sorted(own))}, and "
                f"they have {some(sorted(elsewhere))}. {_remedy(min(own), min(elsewhere))} If it is not a "
                "domain, name those that are with dataset.domains=[A,B]."
            ]
    if uneven or not (rivals := _rivals(present, set(published))):
        return []
    for (domain, own), (other, theirs) in permutations(present.items(), 2):
        if counts_from_one(own, theirs):
            shift = ", ".join(f"{_key(f'{domain}/{n + 1}')}: {n}" for n in range(len(own)))
            return [
                f"The domains' class names do not match: {domain} numbers them from 1, and {other} from 0. "
                f"Renumber {domain}, or pass {shlex.quote(f'dataset.class_map={{{shift}}}')}."
            ]
    suspects = {name for pair in rivals for name in pair}
    listing = "".join(
        f"\n  {domain}: {some(sorted(own & suspects), 20)}"
        for domain, own in present.items()
        if own & suspects
    )
    return [
        f"The domains' class names do not match. These stand in some domains only:{listing}\n"
        f"{_remedy(*rivals[0])} If they are different classes, set dataset.uneven_classes=true."
    ]


def _key(name: str) -> str:
    return name if re.fullmatch(r"\w[\w /]*", name) else json.dumps(name, ensure_ascii=False)


def _remedy(old: str, new: str) -> str:
    example = shlex.quote(f"dataset.class_map={{{_key(old)}: {_key(new)}}}")
    return f"Give each class one name, or map one name to the other, as in {example}."


def _rivals(present: Mapping[str, set[str]], published: set[str]) -> list[tuple[str, str]]:
    """Pairs that look like two names of one class, the rarer first.

    No domain has both, and either one of them is a single domain's own or every domain has one of the two.
    """
    homes: dict[str, set[str]] = {}
    for domain, own in present.items():
        for name in own:
            homes.setdefault(name, set()).add(domain)
    # Classes with the same homes behave alike, which keeps this quick for thousands of them.
    alike: dict[frozenset[str], list[str]] = {}
    for name in sorted(homes):
        alike.setdefault(frozenset(homes[name]), []).append(name)
    rivals = []
    for few, names in alike.items():
        for many, others in alike.items():
            if (
                len(few) <= len(many)
                and not few & many
                and (len(few) == 1 or len(few | many) == len(present))
            ):
                strange, other_strange = (
                    [n for n in group if n not in published] for group in (names, others)
                )
                rivals += [(name, others[0]) for name in strange]
                rivals += [(strange[0], other) for other in others] if strange else []
                rivals += [(other, names[0]) for other in other_strange]
    return rivals
