"""`snimpi partition`."""

import argparse
import logging
import math
from contextlib import ExitStack
from pathlib import Path

from snimpi.cli.flags import add_flags, add_source, given, source_of
from snimpi.graph.api import partition_on
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.team import Team
from snimpi.transport.launcher import peers_variable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser, "SOURCE", "a graph's file or folder")
    serves = "serves any rank count that divides K (default: as many as --like has)"
    parser.add_argument("--parts", type=int, metavar="K", help=serves)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: partitions/NAME-K")
    add_flags(parser, PartitionOptions, "reading and cutting")


def run(arguments: argparse.Namespace) -> None:
    source, options = source_of(arguments), given(arguments, PartitionOptions)
    with ExitStack() as stack:
        team = Team()
        if peers_variable():
            from snimpi.transport.job import joined

            # No time-out: a step that only rank 0 can do, such as reading text, may take hours.
            team = Team(stack.enter_context(joined(timeout=math.inf)))
            logging.getLogger("snimpi").disabled = team.rank > 0
        partition_on(team, source, arguments.parts, arguments.out, options)
