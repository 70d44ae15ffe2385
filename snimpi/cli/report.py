"""`snimpi report`."""

import argparse
from pathlib import Path

from snimpi.report.page import write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run's folder, or a folder of runs"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("report"), metavar="DIR", help="default: report"
    )


def run(arguments: argparse.Namespace) -> None:
    print(f"Wrote {write_report(arguments.runs, arguments.out)}, and its plots beside it.")
