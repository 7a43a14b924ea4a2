"""Runs method=carom, its warm-up and SWAD at equal compute on the targets that development never held out.

    python benchmarks/confirm.py LEDGER.csv [KEY=VALUE ...] [--targets DATASET/DOMAIN ...] [--seeds N ...]

Each finished target and seed is a line of the ledger and is not run again, so the work can be cut
into pieces and shared among machines. It needs PACS under CAROM_DATA.
Every accuracy is under source_val.
"""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from scipy.stats import sem, t
from setting import PACS, STUDY, planned

from carom.api.run import run
from carom.cli.job import working
from carom.engine.flat import Passes
from carom.records.identity import digest, setting_of
from carom.records.result import Result

TARGETS = (
    "pacs/art_painting",
    "pacs/photo",
    "digits/handwritten",
    "digits/synthetic_photo",
    "digits/synthetic_print",
)
_ARMS = ("warmup", "boa", "carom", "swad")
_HEADING = "| Held out | Warm-up | BOA | carom | SWAD | carom less warm-up | carom less SWAD |"
Line = dict[str, str]


def cost(passes: Passes) -> float:
    """In gradient passes. With a frozen backbone, a forward pass is half the arithmetic of one."""
    return passes.gradient + passes.hessian + passes.loss / 2


def equal_steps(result: Result) -> int:
    """How many of SWAD's steps take the arithmetic of this run."""
    spent, domains = result.cost, result.data["domains"]
    sample = sum(domain["fixed_sample"] for domain in domains.values())
    batch = result.settings["batch_size"] * (len(domains) - 1)
    billiard = cost(Passes(spent["loss_passes"], spent["gradient_passes"])) * sample / batch
    return round(cost(Passes(spent["batch_loss_passes"], spent["batch_gradient_passes"])) + billiard)


def measured(overrides: list[str]) -> Line:
    with working():
        carom = run(planned([*overrides, "method=carom"]), "")
        # It shares the whole billiard, so it costs only its scoring.
        boa = run(planned([*overrides, "method=boa"]), "")
        swad = run(planned([*overrides, "method=swad", f"steps={equal_steps(carom)}"]), "")
    assert carom.warmup_accuracy is not None
    assert carom.billiard is not None
    valley = swad.averaging
    scores = (carom.warmup_accuracy, *(result.target_accuracy for result in (boa, carom, swad)))
    return {
        **{arm: f"{100 * score['source_val']:.2f}" for arm, score in zip(_ARMS, scores, strict=True)},
        "walls": str(len(carom.billiard["walls"])),
        "swad_steps": str(swad.settings["steps"]),
        "swad_valley": "{first_step}-{last_step}".format(**valley) if valley["found_valley"] else "",
    }


def read(ledger: Path) -> list[Line]:
    if not ledger.exists():
        return []
    with ledger.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def job(target: str, seed: int, overrides: list[str]) -> list[str]:
    dataset, _, domain = target.partition("/")
    return [*PACS, *STUDY, *overrides, f"dataset={dataset}", f"test_domain={domain}", f"seed={seed}"]


def entered(ledger: Path, target: str, seed: int, overrides: list[str]) -> Line:
    overrides = job(target, seed, overrides)
    # With the setting's digest, a line made under other settings is never taken for this one.
    setting = digest(setting_of(planned([*overrides, "method=carom"]).identity()))
    key = {"target": target, "seed": str(seed), "setting": setting}
    if known := [line for line in read(ledger) if key.items() <= line.items()]:
        return known[0]
    line = key | measured(overrides)
    with ledger.open("a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(line), lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(line)
    return line


def interval(differences: Sequence[float]) -> str:
    """Their mean, and Student's 95% interval."""
    if len(differences) < 2:
        return f"{differences[0]:+.1f}"
    return f"{fmean(differences):+.1f} ± {t.ppf(0.975, len(differences) - 1) * sem(differences):.1f}"


def table(lines: Sequence[Line]) -> str:
    """The interval is over targets, since two seeds of one target are not independent evidence."""
    means = {
        target: [fmean(float(line[arm]) for line in lines if line["target"] == target) for arm in _ARMS]
        for target in dict.fromkeys(line["target"] for line in lines)
    }
    rows = [_HEADING, "|---|" + "--:|" * 6]
    for title, group in (*((target, [found]) for target, found in means.items()), ("Mean", means.values())):
        cells = [f"{fmean(arm):.1f}" for arm in zip(*group, strict=True)]
        leads = [interval([found[2] - found[other] for found in group]) for other in (0, 3)]
        rows.append(f"| {' | '.join([title, *cells, *leads])} |")
    return "\n".join(rows)


def parser_of_jobs(description: str, *paths: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    for name in paths:
        parser.add_argument(name, type=Path)
    parser.add_argument("overrides", nargs="*", help="of carom train; give them before the flags")
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    return parser


def main() -> None:
    asked = parser_of_jobs(__doc__, "ledger").parse_args()
    asked.ledger.parent.mkdir(parents=True, exist_ok=True)
    places = [(target, seed) for seed in asked.seeds for target in asked.targets]
    print(table([entered(asked.ledger, *place, asked.overrides) for place in places]))


if __name__ == "__main__":
    main()
