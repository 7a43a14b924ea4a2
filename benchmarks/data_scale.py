"""Time and peak memory of reading a dataset as large as DomainNet. Each row is a fresh process."""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from carom.data.benchmarks import BENCHMARKS

NET = BENCHMARKS["domain_net"]
INDEX = """
import sys
from carom.data.source import DataSource
catalog = DataSource("bench", sys.argv[1], benchmark="domain_net", layout=sys.argv[2]).catalog()
assert sum(map(len, catalog.domains)) == 586_575 and len(catalog.classes) == 345
print(catalog.fingerprint)
"""
CAROM = "import sys; from carom.cli.main import main; sys.exit(main())"
# Every image is scanned, and every one of the out splits and of the target is scored.
TRAIN = (
    "train dataset=domain_net experiment=smoke trainer.accelerator=cpu max_images=null eval_images=null "
    "steps=20 eval_every=20 sample_size=64 trainer.micro_batch=128"
)


def samples(one_in: int) -> Iterator[tuple[str, int, str]]:
    """(domain, label, path) at the published counts, divided by `one_in`."""
    for domain, count in NET.images.items():
        for number in range(count // one_in):
            label = number % len(NET.classes)
            yield domain, label, f"{domain}/{NET.classes[label]}/{domain}_{label:03}_{number:06}.jpg"


def make_tree(root: Path, one_in: int) -> int:
    """Each file's bytes are its own, so that the caches gain nothing from duplicates."""
    pixels = np.random.RandomState(0).randint(0, 256, (len(NET.classes), 16, 16, 3), dtype=np.uint8)
    pictures = []
    for label, kind in enumerate(NET.classes):
        Image.fromarray(pixels[label]).save(file := io.BytesIO(), "JPEG")
        pictures.append(file.getvalue())
        for domain in NET.images:
            (root / domain / kind).mkdir(parents=True)
    total = sum(count // one_in for count in NET.images.values())
    for _, label, path in tqdm(samples(one_in), "writing", total, leave=False, disable=None):
        (root / path).write_bytes(pictures[label] + path.encode())
    return total


def write_listings(root: Path) -> None:
    (root / "image_list").mkdir()
    with (root / "image_list" / "manifest.csv").open("w") as manifest:
        manifest.write("path,label,domain\n")
        manifest.writelines(f"{path},{NET.classes[label]},{domain}\n" for domain, label, path in samples(1))
    for name in NET.images:
        lines = [f"{path} {label}\n" for domain, label, path in samples(1) if domain == name]
        (root / "image_list" / f"{name}_train.txt").write_text("".join(lines[len(lines) // 3 :]))
        (root / "image_list" / f"{name}_test.txt").write_text("".join(lines[: len(lines) // 3]))


def measure(title: str, program: str, *arguments: object) -> str:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-c", program, *map(str, arguments)]
        job = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(job.pid, 0)
        job.returncode = status
        output.seek(0)
        printed = output.read()
    if status:
        sys.exit(f"{title} failed:\n{printed}")
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"| {title} | {time.perf_counter() - start:.1f} s | {megabytes:,.0f} MB |", flush=True)
    return printed


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["CAROM_CACHE"] = str(folder / "cache")
        sizes = {one_in: make_tree(folder / f"1 in {one_in}", one_in) for one_in in (100, 10, 1)}
        whole = folder / "1 in 1"
        print("| Work | Wall clock | Peak memory |\n|---|---|---|")
        fingerprint = measure("Index the tree", INDEX, whole, "tree")
        write_listings(whole)
        for title, root in (("list files", whole), ("CSV manifest", whole / "image_list" / "manifest.csv")):
            if measure(f"Index its {title}", INDEX, root, "auto") != fingerprint:
                sys.exit(f"The {title} gave other samples than the tree.")
        for title in ("`carom data check`, first time", "`carom data check`, again"):
            measure(title, CAROM, "data", "check", whole, "--layout", "tree")
        for one_in, size in sizes.items():
            places = [f"dataset.root={folder}/1 in {one_in}", f"output_dir={folder}/runs{one_in}"]
            measure(f"Train on {size:,} images", CAROM, *TRAIN.split(), "dataset.layout=tree", *places)


if __name__ == "__main__":
    main()
