"""`snimpi plan`"""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from snimpi.cli.flags import add_flags, given
from snimpi.cli.output import table
from snimpi.graph import read_manifest
from snimpi.graph.limits import in_units
from snimpi.options import flag, options_from
from snimpi.planning.projection import MOST_RANKS, expected_choice, project, recommend
from snimpi.planning.rates import PlanOptions, measured_rates
from snimpi.training.folder import METRICS, read_metrics
from snimpi.training.record import SUMMARY, read_record

OPTIONS = PlanOptions
RATES = ("link_gbps", "dense_gflops", "spmm_gbs", "memory_gbs", "dpu_gbs", "near_memory_gbs")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", type=Path, metavar="GRAPH", help="a partition folder")
    parser.add_argument(
        "--ranks",
        type=int,
        nargs="+",
        metavar="N",
        help=f"rank counts, up to {MOST_RANKS} (default: its parts)",
    )
    parser.add_argument(
        "--calibrate", type=Path, metavar="RUN", help="take the compute rates from an exact run"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_flags(parser, PlanOptions, "the model and the machine")


def run(arguments: argparse.Namespace) -> None:
    measured, parts = {}, read_manifest(arguments.graph).parts
    if arguments.calibrate:
        summary = read_record(arguments.calibrate / SUMMARY)
        metrics = read_metrics(arguments.calibrate / METRICS)
        measured = measured_rates(summary, metrics[summary["stages"][-1]["first_epoch"] :])
    options = options_from(PlanOptions, measured | given(arguments, arguments.options))
    plans = []
    for ranks in arguments.ranks or [parts]:
        projections = project(arguments.graph, options, ranks)
        plans.append(
            {
                "ranks": ranks,
                "halo_sizes": "measured" if ranks == parts else "extrapolated",
                "recommended": recommend(projections, options),
                "auto_would_choose": expected_choice(projections),
                "policies": {name: dataclasses.asdict(each) for name, each in projections.items()},
            }
        )
    assumed = dataclasses.asdict(options) | options.policy_record()
    if arguments.json:
        print(json.dumps({"assumed": assumed, "projections": plans}, indent=2))
        return
    rates = " ".join(f"{flag(name)} {assumed[name]:.3g}" for name in RATES if assumed[name])
    print(f"Projections, not measurements, for a {options.layers} × {options.hidden} GCN with")
    print(rates)
    for plan in plans:
        print(_text(plan))


def _text(plan: dict[str, Any]) -> str:
    rows = [
        {
            "--halo": name,
            "epoch (s)": f"{each['seconds']:.3g}",
            "waiting (s)": f"{each['waiting_seconds']:.3g}",
            "sent an epoch": in_units(each["halo_bytes"]),
            "memory": in_units(each["memory_bytes"]),
        }
        for name, each in plan["policies"].items()
    ]
    advice = (
        f"--halo {plan['recommended']}"
        if plan["recommended"]
        else "more ranks; nothing fits in memory"
    )
    outcome = f"Between nodes, auto would choose {plan['auto_would_choose']}."
    title = f"The slowest of {plan['ranks']} ranks, from {plan['halo_sizes']} halo sizes:"
    return f"\n{title}\n{table(rows)}\nRecommended: {advice}. {outcome}"
