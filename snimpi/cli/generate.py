"""`snimpi generate`."""

import argparse
from pathlib import Path

from snimpi.cli.flags import add_flags, given
from snimpi.graph.datasets.synthetic import GenerateOptions, generate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE.npz", help="default: SHAPE.npz")
    add_flags(parser, GenerateOptions, "the graph")


def run(arguments: argparse.Namespace) -> None:
    options = given(arguments, GenerateOptions)
    out = arguments.out or f"{GenerateOptions(**options).shape}.npz"
    print(f"Wrote {generate(out, **options)}.")
