"""Flags that several commands share."""

import argparse
from pathlib import Path


def user_path(text: str) -> Path:
    """Parses a path and expands its tilde, which a shell leaves alone in --output=~/file."""
    return Path(text).expanduser()


def add_weights(parser: argparse.ArgumentParser) -> None:
    about = "the backbone's weights, if they came from a file that has moved, or the hub is out of reach"
    parser.add_argument("--weights", type=user_path, metavar="PATH", help=about)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_cache_dir(parser: argparse.ArgumentParser) -> None:
    about = "carom's cache (default: $CAROM_CACHE, else your cache folder)"
    parser.add_argument("--cache-dir", metavar="DIR", help=about)
