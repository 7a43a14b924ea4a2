"""Small stand-ins for the benchmarks, whose every image is unique, and writers for the ways they are kept."""

import io
import json
import random
import tarfile
import zipfile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from carom.data.source import DataSource


class Sample(NamedTuple):
    domain: str
    kind: str
    name: str
    data: bytes


def picture(number):
    Image.frombytes("RGB", (8, 8), random.Random(number).randbytes(192)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def make_samples(domains, classes, name="{n:05}.jpg", each=3):
    """In DomainBed's order, given domains and classes in its order."""
    triples = [(domain, kind, n) for domain in domains for kind in classes for n in range(each)]
    return [
        Sample(domain, kind, name.format(domain=domain, n=n, number=number), picture(number))
        for number, (domain, kind, n) in enumerate(triples)
    ]


# The class names are those whose order changes with their case.
STAND_INS = {
    "pacs": make_samples(
        ["art_painting", "cartoon", "photo", "sketch"], ["dog", "horse", "house"], "pic_{n:03}.jpg"
    ),
    "vlcs": make_samples(
        ["Caltech101", "LabelMe", "SUN09", "VOC2007"], ["bird", "car", "chair", "dog", "person"]
    ),
    "office_home": make_samples(["Art", "Clipart", "Product", "Real World"], ["Alarm_Clock", "TV", "Table"]),
    "terra_incognita": make_samples(
        ["location_100", "location_38", "location_43", "location_46"],
        ["cat", "empty", "opossum"],
        "59e44044-23d2-11e8-a6a3-{number:012}.jpg",
    ),
    "domain_net": make_samples(
        ["clipart", "infograph", "painting", "quickdraw", "real", "sketch"],
        ["The_Mona_Lisa", "axe", "t-shirt", "train"],
        "{domain}_001_{n:06}.jpg",
    ),
}
OWN = make_samples(["day", "night"], ["cat", "dog", "snow fox"])


def shuffled(samples):
    return random.Random(0).sample(samples, len(samples))


def tree(samples, path=lambda s: f"{s.domain}/{s.kind}/{s.name}"):
    return {path(sample): sample.data for sample in samples}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def listing(samples, first=0, path=lambda s: f"{s.domain}/{s.kind}/{s.name}"):
    """A list file whose labels are not in the classes' sorted order."""
    kinds = sorted({sample.kind for sample in samples}, reverse=True)
    return "".join(f"{path(s)} {first + kinds.index(s.kind)}\n" for s in shuffled(samples))


def of(samples, domain):
    return [sample for sample in samples if sample.domain == domain]


def domains_of(samples):
    return list(dict.fromkeys(sample.domain for sample in samples))


def parquet(samples, path=lambda s: s.name, spell=str, domains=None, named_domains=False, **more):
    """As the `datasets` library writes it. With `domains`, the column holds their positions."""
    kinds = sorted({sample.kind for sample in samples}, key=str.lower, reverse=True)
    features = {"label": {"names": [spell(kind) for kind in kinds], "_type": "ClassLabel"}}
    if named_domains:
        features["domain"] = {"names": domains, "_type": "ClassLabel"}
    image = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    table = pa.table(
        {
            "image": pa.array([{"bytes": s.data, "path": path(s)} for s in samples], image),
            "domain": [domains.index(s.domain) if domains else s.domain for s in samples],
            "label": [kinds.index(s.kind) for s in samples],
            **{column: list(map(value, samples)) for column, value in more.items()},
        },
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pq.write_table(table, file := io.BytesIO(), row_group_size=7)
    return file.getvalue()


def camera_traps(samples):
    """(images, annotations) as published: with other places and animals, and several boxes an image."""
    extra = [
        Sample("location_7", "cat", "elsewhere.jpg", picture(-7)),
        Sample("location_38", "car", "car.jpg", picture(-8)),
    ]
    everything = shuffled([*samples, *extra])
    kinds = sorted({sample.kind for sample in everything}, reverse=True)
    annotations = {}
    for start, part in enumerate(["train", "cis_val", "cis_test", "trans_val", "trans_test"]):
        own = everything[start::5]
        content = {
            "categories": [{"id": 10 + number, "name": kind} for number, kind in enumerate(kinds)],
            "images": [{"id": s.name[:-4], "file_name": s.name, "location": int(s.domain[9:])} for s in own],
            "annotations": [{"image_id": s.name[:-4], "category_id": 10 + kinds.index(s.kind)} for s in own]
            * 2,
        }
        annotations[f"eccv_18_annotation_files/{part}_annotations.json"] = json.dumps(content).encode()
    return tree(everything, lambda s: f"eccv_18_all_images_sm/{s.name}"), annotations


def tarred(files, mode="w:gz"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            member = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo(name)
            member.size = len(content) if isinstance(content, bytes) else 0
            archive.addfile(member, io.BytesIO(content) if member.size else None)
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def catalog_of(root, benchmark=None, **settings):
    return DataSource(benchmark or "mine", str(root), benchmark=benchmark, **settings).catalog()


def samples_in(catalog):
    """What training would get, down to the bytes."""
    return [
        Sample(domain.name, catalog.classes[label], key.partition("/")[2], domain.files.load(index)[0])
        for domain in catalog.domains
        for index, (key, label) in enumerate(zip(domain.keys, domain.labels, strict=True))
    ]
