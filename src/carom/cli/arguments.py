"""Flags that several commands share."""

import argparse
import re
from pathlib import Path
from typing import Any

from carom.data.layouts.options import COLUMN_ROLES, LAYOUTS

_ROLE = re.compile(rf"(?:^|,)\s*({'|'.join(COLUMN_ROLES)})\s*[=:]")


def user_path(text: str) -> Path:
    """Parses a path and expands its tilde, which a shell leaves alone in --output=~/file."""
    return Path(text).expanduser()


def add_weights(parser: argparse.ArgumentParser) -> None:
    about = "the backbone's weights, if they came from a file that has moved, or the hub is out of reach"
    parser.add_argument("--weights", type=user_path, metavar="PATH", help=about)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        type=user_path,
        metavar="MODEL",
        help="a .safetensors file of `carom fit`, `adapt` or `export`",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_cache_dir(parser: argparse.ArgumentParser) -> None:
    about = "carom's cache (default: $CAROM_CACHE, else your cache folder)"
    parser.add_argument("--cache-dir", metavar="DIR", help=about)


def add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how the data is read").add_argument
    add(
        "--layout",
        default="auto",
        help=f"which to read, of {', '.join(LAYOUTS[1:])}; or the folders' levels, as in domain/any/class",
    )
    add(
        "--columns",
        type=_columns,
        nargs="+",
        action="extend",
        default=[],
        metavar="ROLE=NAME",
        help="a table's own names for its columns, as in path=file label=species domain=site",
    )
    add("--encoding", metavar="NAME", help="of manifests and lists that are not Unicode, such as cp1251")


def reading_of(options: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments that the flags of `add_reading` stand for."""
    columns = {role: name for part in options.columns for role, name in part.items()}
    return {"layout": options.layout, "columns": columns, "encoding": options.encoding}


def _columns(text: str) -> dict[str, str]:
    """Parses label=y, several with commas between, or the braces that `carom train` takes."""
    before, *parts = _ROLE.split(text[1:-1] if text.startswith("{") and text.endswith("}") else text)
    names = [name.strip().removesuffix(",").strip("\"'") for name in parts[1::2]]
    if before or not names or not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} should be ROLE=NAME, with the role path, label or domain")
    return dict(zip(parts[::2], names, strict=True))
