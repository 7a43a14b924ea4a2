"""Telling which layout a file or folder has. docs/layouts.md gives the order of preference."""

from collections.abc import Mapping
from pathlib import Path

from carom.data.benchmarks import Benchmark
from carom.data.cache.folder import Cache
from carom.data.layouts.annotations import read_annotations
from carom.data.layouts.layout import Layout
from carom.data.layouts.lists import LIST_ENDINGS, domain_of, is_list, list_files, read_lists
from carom.data.layouts.manifest import MANIFEST_ENDINGS, first_domain, is_manifest, read_manifests
from carom.data.layouts.parquet import is_image_table, parquet_files, read_parquet
from carom.data.layouts.tree import LIST_FOLDERS, find_domain_folders, read_tree
from carom.data.layouts.walking import contents, files_ending, holds_images, subfolders
from carom.data.names import some, spelling_key
from carom.errors import InputError

LAYOUTS = ("auto", "tree", "lists", "manifest", "parquet")
ARCHIVE_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# How many folders may wrap a dataset, as `kfold/` and `images/` do.
_DEPTH = 3


class NoDataset(InputError):
    """Raised when nothing at a path looks like a dataset, as opposed to one with a fault."""


def discover(root: Path, wanted: str, cache: Cache) -> Layout:
    """Finds and reads the layout at `root`: the one that `wanted` names, or any if that is "auto"."""
    if not root.is_dir():
        return _in_file(root, cache)
    folder = root
    for _ in range(_DEPTH + 1):
        if layout := _in_folder(folder, wanted, cache):
            return layout
        filled = [inner for inner in subfolders(folder) if holds_images(inner)]
        if len(filled) != 1:
            break
        [folder] = filled
    if wanted in ("auto", "parquet") and (paths := parquet_files(root, _DEPTH)):
        return read_parquet(paths, root, cache)
    if wanted in ("auto", "manifest") and (tables := files_ending(root, MANIFEST_ENDINGS)):
        # It is the only candidate, so its own fault is the most useful thing to say.
        return read_manifests(tables[:1])
    folders, files = contents(root)
    asked = "" if wanted == "auto" else f" of the layout {wanted!r}"
    raise NoDataset(
        f"{root} holds no dataset{asked}; it has {some([*folders, *sorted(files)]) or 'nothing'}. A dataset "
        "needs at least two domains: as <domain>/<class>/<image> folders, a manifest of path, label and "
        "domain, list files, or parquet."
    )


def discover_benchmark(
    root: Path, wanted: str, cache: Cache, benchmark: Benchmark, meanings: Mapping[str, str]
) -> Layout:
    """Finds and reads a benchmark's layout.

    Its folders come first, since lists beside them often hold one paper's subset.
    """
    if not root.is_dir() or wanted not in ("auto", "tree"):
        return discover(root, wanted, cache)
    if benchmark.defined_by_annotations and wanted == "auto" and (layout := _annotated(root, benchmark)):
        return layout
    named = {key: domain for key, domain in meanings.items() if not key.isdigit()}
    homes = find_domain_folders(root, named, _DEPTH)
    trees = [tree for home in homes if (tree := read_tree(home, least=1))]
    if not trees:
        return discover(root, wanted, cache)
    if len(trees) > 1:
        places = some(tree.store.base for tree in trees)
        raise InputError(f"{root} holds several copies of {benchmark.title}: {places}. Give one as the root.")
    [tree] = trees
    if benchmark.defined_by_lists and wanted == "auto":
        return _by_official_lists(tree, root, set(named.values())) or tree
    return tree


def _annotated(root: Path, benchmark: Benchmark) -> Layout | None:
    """Reads a benchmark from its annotations, unless a tree that was built from them lies beside them."""
    built = {spelling_key(folder.name) for folder in subfolders(root)} >= set(
        map(spelling_key, benchmark.images)
    )
    return None if built else read_annotations(root, benchmark)


def _by_official_lists(tree: Layout, root: Path, domains: set[str]) -> Layout | None:
    """Reads a benchmark by its official lists, if all are there.

    DomainNet's archives hold duplicates that only its train and test lists leave out.
    """
    home = tree.store.base
    near = [folder for top in (home, root.absolute()) for folder in (top, *_list_folders(top))]
    near += [home / name for name in tree.domains]
    found = {path.name.lower(): path for folder in reversed(near) for path in files_ending(folder, (".txt",))}
    names = [f"{domain}_{split}.txt" for domain in sorted(domains) for split in ("train", "test")]
    if missing := [name for name in names if name not in found]:
        if len(missing) < len(names):
            tree.notes.append(f"The official lists are not used, because {some(missing)} cannot be found.")
        return None
    return read_lists([found[name] for name in names], home)


def _in_file(path: Path, cache: Cache) -> Layout:
    name = path.name.lower()
    if name.endswith(".parquet"):
        return read_parquet([path], path.parent, cache)
    if name.endswith(ARCHIVE_ENDINGS):
        raise InputError(f"{path} is an archive. Unpack it, and give its folder as the dataset's root.")
    if name.endswith((".xlsx", ".xls", ".ods", ".numbers")):
        raise InputError(f"{path} is a spreadsheet. Save it as CSV, and give that file.")
    if not path.is_file() or not (
        name.endswith((*MANIFEST_ENDINGS, *LIST_ENDINGS, ".json")) or is_manifest(path)
    ):
        raise InputError(
            f"{path} is not a folder, a manifest (CSV, TSV, JSON Lines), a list file or parquet."
        )
    if name.endswith(LIST_ENDINGS) and not is_manifest(path) and is_list(path):
        return read_lists([path], path.parent)
    return read_manifests([path])


def _in_folder(folder: Path, wanted: str, cache: Cache) -> Layout | None:
    def allowed(name: str) -> bool:
        return wanted in ("auto", name)

    tree = read_tree(folder) if allowed("tree") else None
    layout = None
    if allowed("manifest") and (manifests := _manifests(folder)):
        layout = read_manifests(manifests)
    elif allowed("parquet") and (
        tables := [p for p in parquet_files(folder, 0) if tree is None or is_image_table(p)]
    ):
        layout = read_parquet(tables, folder, cache)
    elif allowed("lists") and (lists := _lists(folder, tree)):
        layout = read_lists(lists, folder)
    if layout and tree:
        layout.notes.append(
            f"The {layout.name} layout decides the samples, not the folders. To read the folders, set "
            "dataset.layout=tree."
        )
    return layout or tree


def _manifests(folder: Path) -> list[Path]:
    found = [path for path in files_ending(folder, (*MANIFEST_ENDINGS, ".txt")) if is_manifest(path)]
    if len({path.suffix for path in found}) > 1 or (
        len({domain_of(path) for path in found}) > 1
        and any(spelling_key(domain_of(path)) != spelling_key(first_domain(path)) for path in found)
    ):
        raise InputError(
            f"{folder} holds several manifests: {some(path.name for path in found)}. Give one of them as the "
            "root, join them into one, or set dataset.layout=tree to read the folders."
        )
    return found


def _lists(folder: Path, tree: Layout | None) -> list[Path]:
    own = list_files(folder)
    if tree:
        listed = {spelling_key(domain_of(path)) for path in own}
        if listed >= set(map(spelling_key, tree.domains)):
            return own
        if unused := own or [path for inner in _list_folders(folder) for path in list_files(inner)]:
            tree.notes.append(
                f"Lists such as {unused[0]} are not used. To use them, set dataset.layout=lists."
            )
        return []
    for places in ([folder], _list_folders(folder), subfolders(folder)):
        if found := [path for place in places for path in list_files(place)]:
            return found
    return []


def _list_folders(folder: Path) -> list[Path]:
    return [inner for inner in subfolders(folder) if spelling_key(inner.name) in LIST_FOLDERS]
