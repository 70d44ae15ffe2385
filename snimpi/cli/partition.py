"""`snimpi partition`."""

import argparse
from pathlib import Path

from snimpi.cli.flags import add_flags, given
from snimpi.graph import partition
from snimpi.graph.settings import PartitionOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="SOURCE", help="a graph's file or folder")
    parser.add_argument(
        "--parts", type=int, required=True, metavar="K", help="serves any rank count that divides K"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: partitions/NAME-K")
    add_flags(parser, PartitionOptions, "reading and cutting")


def run(arguments: argparse.Namespace) -> None:
    options = given(arguments, PartitionOptions)
    partition(arguments.source, arguments.parts, arguments.out, **options)
