"""Where a benchmark lies in the folder that holds datasets, under any of its usual names."""

from pathlib import Path

from carom.data.benchmarks import BENCHMARKS, recognise
from carom.data.layouts.walking import contents
from carom.data.names import spelling_key


def find_benchmark(name: str, data_dir: Path) -> Path | None:
    """Returns a benchmark's folder in `data_dir`, or None.

    DomainBed's own folder comes first. An empty folder does not count.
    """
    if not data_dir.is_dir():
        return None
    benchmark = BENCHMARKS[name]
    folders = contents(data_dir)[0]
    for usual in benchmark.folders:
        for folder in sorted(folders, key=lambda folder: folder != usual):
            if spelling_key(folder) == spelling_key(usual) and any(contents(data_dir / folder)):
                return data_dir / folder
    # Archives that were unpacked right there, or a data_dir that names the dataset's own folder.
    annotated = benchmark.defined_by_annotations and any(folder.startswith("eccv_18") for folder in folders)
    return data_dir if annotated or recognise(folders) == name else None
