"""In which settings a forecast comes closer to the true rows than `hold`, by `snimpi replay`.

A 3 × 64 GCN trains on BlogCatalog for 200 epochs on one rank, and traces its hidden layer.
A forecaster's cell is its error over that of `hold`, with all rows forecast.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import public_graph, report, train_all
from snimpi.report.replay import Grid, replay

SETTINGS = [
    {"dropout": 0.5, "lr": 0.01},
    *({"dropout": 0, "lr": lr} for lr in (0.01, 0.003, 0.001)),
]
GRID = Grid(intervals=(5, 20), ratios=(1.0,))


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    job = {"graph": public_graph("blogcatalog", 1), "hidden": 64, "threads": 1}
    job |= {"halo": "exact", "trace": True, "trace_layers": 1}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        runs = {Path(folder, str(number)): each for number, each in enumerate(SETTINGS)}
        train_all([job | settings | {"out": run} for run, settings in runs.items()], 1)
        for run, settings in runs.items():
            trials = replay(run, GRID)["overall"]["grid"]
            for interval in GRID.intervals:
                errors = {t["forecaster"]: t["error"] for t in trials if t["interval"] == interval}
                held = errors.pop("hold")
                shares = {name: f"{error / held:.2f}" for name, error in errors.items()}
                rows.append(settings | {"interval": interval, "hold": held} | shares)
    report("forecast_error", rows)


if __name__ == "__main__":
    main()
