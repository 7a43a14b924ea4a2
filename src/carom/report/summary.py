"""The table that ends a run or a sweep: a row a held-out domain, and a column a rule and method."""

import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from carom.records.result import Result
from carom.records.selection import RULES
from carom.report.runs import caveats_of

_ALWAYS_SHOWN = ("dataset", "arch", "method", "seed")
_FOOTNOTE = (
    "source_val chooses on the source domains alone. target_last and target_best are oracle rules,\n"
    "which may use the held-out domain's labels to choose."
)


def summarise(results: Sequence[Result]) -> str:
    """Tabulates results, with one table for each set of runs that differ in the held-out domain alone."""
    single = [result for result in results if result.val_domain is None]
    paired = len(results) - len(single) if single else 0
    results = single or results
    groups: dict[str, dict[str, Result]] = {}
    for result in results:
        key = json.dumps([_shared(result), result.data["fingerprint"]], sort_keys=True)
        groups.setdefault(key, {})[result.test_domain] = result
    parts = [_table(list(group.values()), results) for group in groups.values()]
    if paired:
        parts.append(f"Runs that held out two domains, for leave_one_out, are not shown: {paired}.")
    return "\n\n".join([*parts, _FOOTNOTE])


def _shared(result: Result) -> dict[str, Any]:
    return {key: value for key, value in result.settings.items() if key != "test_domain"}


def _title(result: Result, everything: Sequence[Result]) -> str:
    """Names the settings that set this table apart from others of the same dataset, model and method."""
    related = [
        r for r in everything if (r.dataset, r.arch, r.method) == (result.dataset, result.arch, result.method)
    ]
    varied = [
        key for key, value in _shared(result).items() if any(r.settings.get(key) != value for r in related)
    ]
    if result.val_domain is not None:
        varied.insert(0, "val_domain")
    shown = dict.fromkeys([*_ALWAYS_SHOWN, *varied])
    random = " (random weights)" if result.settings["arch.pretrained"] is False else ""
    return " ".join(f"{key}={result.settings[key]}" for key in shown) + random


def _accuracies(result: Result) -> list[float]:
    methods = [scores for scores in (result.warmup_accuracy, result.target_accuracy) if scores]
    return [scores[rule] for rule in RULES for scores in methods]


def _table(group: list[Result], everything: Sequence[Result]) -> str:
    first = group[0]
    methods = [f"{first.warmup} warm-up", first.method] if first.warmup else [first.method]
    rows = [(result.test_domain, _accuracies(result)) for result in group]
    if len(rows) > 1:
        domains = len(first.data["domains"])
        label = "mean" if len(rows) == domains else f"mean of {len(rows)} of {domains}"
        rows.append((label, [fmean(column) for column in zip(*(values for _, values in rows), strict=True)]))

    # Padded here, since a rule's name spans several columns, which tabulate cannot do.
    widths = [max(len(method), 5 if first.warmup else 11) for method in methods]
    margin = max(len("held out"), *(len(name) for name, _ in rows))

    def line(name: str, cells: Sequence[str]) -> str:
        padded = [cell.rjust(widths[place % len(widths)]) for place, cell in enumerate(cells)]
        blocks = [
            "  ".join(padded[start : start + len(widths)]) for start in range(0, len(cells), len(widths))
        ]
        return "    ".join([name.ljust(margin), *blocks])

    block = sum(widths) + 2 * (len(widths) - 1)
    limit = first.settings["max_images"]
    scored = "the held-out domain's in split" + (f", cut to {limit} images" if limit else "")
    return "\n".join(
        [
            _title(first, everything),
            f"Accuracy (%) on {scored}, by selection rule",
            "    ".join([" " * margin, *(rule.center(block) for rule in RULES)]).rstrip(),
            line("held out", methods * len(RULES)),
            *(line(name, [f"{100 * value:.1f}" for value in values]) for name, values in rows),
            *dict.fromkeys(caveat for result in group for caveat in caveats_of(result)),
        ]
    )
