"""Writing a catalog as DomainBed's tree, with every image's bytes untouched."""

import re
from pathlib import Path

from carom.data.catalog import Catalog
from carom.data.decoding import Unreadable
from carom.data.layouts.walking import is_clutter, is_image
from carom.errors import InputError
from carom.progress import progress_bar


def write_tree(catalog: Catalog, root: Path) -> None:
    targets: dict[str, list[Path]] = {}
    taken: set[str] = set()
    for domain in catalog.domains:
        assert domain.files is not None
        store = domain.files.store
        for number, (key, label) in enumerate(zip(domain.keys, domain.labels, strict=True)):
            place, kind = domain.files.places[number], catalog.classes[label]
            try:
                store.stamp(place)
            except Unreadable as error:
                raise InputError(f"The image {key} of {domain.name} is {error} in the download.") from error
            parts = [
                _harmless(part) for part in (domain.name, kind, *key.removeprefix(f"{kind}/").split("/"))
            ]
            if "/".join(parts).lower() in taken or not is_image(parts[-1]):
                # Images are told by their content, so the ending need only be one that loaders take.
                parts[-1] = f"row-{number:08}.jpg"
            taken.add("/".join(parts).lower())
            targets.setdefault(place, []).append(root.joinpath(*parts))

    for folder in {path.parent for paths in targets.values() for path in paths}:
        folder.mkdir(parents=True, exist_ok=True)
    with progress_bar("arranging", "images", len(taken), brief=True) as bar:
        for _ in store.copy(targets):
            bar.update()


def _harmless(name: str) -> str:
    """A downloaded table's text as one name in a path, which the folder's reader will not pass over."""
    name = re.sub(r"[/\\:\0]", "_", name)
    return f"_{name}" if not name or is_clutter(name) else name
