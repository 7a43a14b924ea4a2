"""What is published about the five benchmarks, and the other names under which they lie on disks."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from carom.data import class_names
from carom.data.names import spelling_key


@dataclass(frozen=True)
class Benchmark:
    """`folders` starts with DomainBed's. `images` counts each domain, in DomainBed's order.

    The spelling of `classes` matters: DomainBed sorts them by case, and its splits follow that order.
    """

    title: str
    folders: tuple[str, ...]
    images: dict[str, int]
    classes: list[str]
    # A pattern for the original files' names, without their endings.
    file_names: str = ".*"
    domain_aliases: dict[str, str] = field(default_factory=dict)
    class_aliases: dict[str, str] = field(default_factory=dict)
    # The counts behind published tables, where today's download gives others.
    images_in_papers: dict[str, int] | None = None
    defined_by_lists: bool = False
    defined_by_annotations: bool = False


_DOMAIN_NET = {
    "clipart": 48129,
    "infograph": 51605,
    "painting": 72266,
    "quickdraw": 172500,
    "real": 172947,
    "sketch": 69128,
}
_LOCATIONS = ("location_100", "location_38", "location_43", "location_46")
_VLCS = ["bird", "car", "chair", "dog", "person"]

BENCHMARKS = {
    "pacs": Benchmark(
        "PACS",
        folders=("PACS", "kfold"),
        images={"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
        classes=["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"],
        file_names=r"pic_\d{3}|\d{3}_\d{4}|n\d{8}_\d+(-\d+)?|\d{4,5}",
    ),
    "vlcs": Benchmark(
        "VLCS",
        folders=("VLCS",),
        images={"Caltech101": 1415, "LabelMe": 2656, "SUN09": 3282, "VOC2007": 3376},
        classes=_VLCS,
        domain_aliases={"CALTECH": "Caltech101", "SUN": "SUN09", "PASCAL": "VOC2007"},
        class_aliases={str(number): name for number, name in enumerate(_VLCS)},
    ),
    "office_home": Benchmark(
        "Office-Home",
        folders=("office_home", "OfficeHomeDataset_10072016", "office_home_dg"),
        images={"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357},
        classes=class_names.OFFICE_HOME.split(),
        file_names=r"\d{5}",
    ),
    "terra_incognita": Benchmark(
        "TerraIncognita",
        folders=("terra_incognita",),
        images=dict(zip(_LOCATIONS, (4741, 9736, 3970, 5883), strict=True)),
        classes=class_names.TERRA_INCOGNITA.split(),
        file_names=r"[0-9a-f-]{36}",
        domain_aliases={name.replace("location_", "L"): name for name in _LOCATIONS},
        class_aliases={"landscape": "empty"},
        images_in_papers=dict(zip(_LOCATIONS, (4879, 9767, 4020, 6122), strict=True)),
        defined_by_annotations=True,
    ),
    "domain_net": Benchmark(
        "DomainNet",
        folders=("domain_net",),
        images=_DOMAIN_NET,
        classes=class_names.DOMAIN_NET.split(),
        file_names=r"[a-z]+_\d{3}_\d{6}",
        # Its parquet copy numbers the domains.
        domain_aliases={str(number): name for number, name in enumerate(_DOMAIN_NET)},
        defined_by_lists=True,
    ),
}


def recognise(domains: Iterable[str]) -> str | None:
    """The benchmark whose domains are all among these. Bare numbers could be anyone's."""
    keys = {spelling_key(name) for name in domains if not name.isdigit()}
    for name, benchmark in BENCHMARKS.items():
        meanings = {domain: domain for domain in benchmark.images} | benchmark.domain_aliases
        if {meant for alias, meant in meanings.items() if spelling_key(alias) in keys} == {*benchmark.images}:
            return name
    return None
