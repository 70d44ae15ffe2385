"""`snimpi doctor`."""

import argparse

from snimpi.cli.flags import add_flags, given
from snimpi.cli.output import is_first_rank
from snimpi.errors import RunError
from snimpi.planning.machine import cuda_conflict, findings, mpi_library
from snimpi.predictor import PredictorOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, PredictorOptions, "a round trip through the predictor, if any is given")


def run(arguments: argparse.Namespace) -> None:
    flags = given(arguments, PredictorOptions)
    options = PredictorOptions(**flags)
    _show(findings())
    if not mpi_library():
        raise RunError("No MPI library loads, and training needs one.")
    if conflict := cuda_conflict():
        raise RunError(conflict)
    if not flags:
        return
    from snimpi.planning.round_trip import round_trips

    for rank, trip in enumerate(round_trips(options)):
        figures = f"{trip.latency * 1e6:.0f} µs round trip, {trip.bandwidth / 1e9:.2f} GB/s"
        _show({f"rank {rank}": f"{trip.placement}: all forecasts right, {figures}"})


def _show(lines: dict[str, str]) -> None:
    if is_first_rank():
        for label, text in lines.items():
            print(f"{label:<15}{text}", flush=True)
