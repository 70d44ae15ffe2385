"""`snimpi predict`"""

import argparse

from snimpi.cli.flags import add_flags, add_source, given, source_of
from snimpi.cli.output import is_first_rank
from snimpi.inference.predict import OutputOptions, PredictOptions, predict
from snimpi.training.options import SourceOptions
from snimpi.transport.devices import DeviceOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a folder that `snimpi train` wrote")
    add_source(parser, "GRAPH", "a partition folder, or a source")
    parser.add_argument("--out", required=True, metavar="FILE", help="a .h5, .npz or .csv file")
    add_flags(parser, OutputOptions, "output")
    add_flags(parser, SourceOptions, "a GRAPH that is not yet partitioned")
    add_flags(parser, DeviceOptions, "machine")


def run(arguments: argparse.Namespace) -> None:
    graph = source_of(arguments)
    predict(arguments.run, graph, arguments.out, **given(arguments, PredictOptions))
    if is_first_rank():
        print(f"Wrote {arguments.out}.")
