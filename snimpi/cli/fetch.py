"""`snimpi fetch`."""

import argparse
from pathlib import Path

from snimpi.graph.datasets.catalogue import CATALOGUE
from snimpi.graph.datasets.fetching import fetch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=", ".join(CATALOGUE))
    parser.add_argument(
        "--cache", type=Path, metavar="DIR", help="default: $SNIMPI_CACHE, else ~/.cache/snimpi"
    )
    parser.add_argument("--mirror", metavar="URL", help="download the same files from there")


def run(arguments: argparse.Namespace) -> None:
    print(fetch(arguments.name, arguments.cache, arguments.mirror))
