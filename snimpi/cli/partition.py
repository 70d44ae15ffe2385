"""`snimpi partition`."""

import argparse
from pathlib import Path

from snimpi.cli.flags import add_flags, add_source, given, source_of
from snimpi.graph import partition
from snimpi.graph.settings import PartitionOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser, "SOURCE", "a graph's file or folder")
    serves = "serves any rank count that divides K (default: as many as --like has)"
    parser.add_argument("--parts", type=int, metavar="K", help=serves)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: partitions/NAME-K")
    add_flags(parser, PartitionOptions, "reading and cutting")


def run(arguments: argparse.Namespace) -> None:
    source = source_of(arguments)
    partition(source, arguments.parts, arguments.out, **given(arguments, PartitionOptions))
