"""`snimpi report`."""

import argparse
from pathlib import Path

from snimpi.report.page import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run's folder, or a folder of runs"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("report"), metavar="DIR", help="default: report"
    )


def run(arguments: argparse.Namespace) -> None:
    written = report(arguments.runs, arguments.out)
    if written.winner:
        print(f"The best by validation is {written.winner}.")
    print(f"Wrote {written.path}, and its plots beside it.")
