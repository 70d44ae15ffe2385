"""`snimpi plan`"""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from snimpi.cli.flags import add_flags, given
from snimpi.cli.output import layouts_text, table
from snimpi.errors import InputError
from snimpi.graph import read_manifest
from snimpi.graph.limits import in_units
from snimpi.graph.store.manifest import Contents, is_partition
from snimpi.models.options import ModelOptions
from snimpi.options import Options, flag, options_from
from snimpi.planning.counts import PUBLIC, Counts, unpartitioned
from snimpi.planning.layouts import layout_rows
from snimpi.planning.projection import MOST_RANKS, expected_choice, project, recommend
from snimpi.planning.rates import PlanOptions, measured_rates, preset_rates
from snimpi.planning.sampled_step import project_step
from snimpi.planning.workload import TYPICAL, workloads
from snimpi.runs.folder import METRICS, read_metrics
from snimpi.runs.record import SUMMARY, read_record
from snimpi.training.options import GROUPS

OPTIONS = PlanOptions
RATES = (
    *("link_gbps", "latency_us", "dense_gflops", "spmm_gbs", "memory_gbs", "memory_gib"),
    *("dpu_gbs", "ranks_per_dpu", "near_memory_gbs"),
)
RANKS_WITHOUT_PARTS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "graph",
        nargs="?",
        type=Path,
        metavar="GRAPH",
        help=f"a partition folder, or one of: {', '.join(PUBLIC)}",
    )
    parser.add_argument(
        "--ranks",
        type=int,
        nargs="+",
        metavar="N",
        help=f"rank counts, up to {MOST_RANKS} (default: its parts, or {RANKS_WITHOUT_PARTS})",
    )
    parser.add_argument(
        "--calibrate", type=Path, metavar="RUN", help="take the compute rates from an exact run"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_flags(parser, Counts, "counts, in place of a GRAPH or of a public one's own")
    add_flags(parser, ModelOptions, "the model")
    add_flags(parser, PlanOptions, "the halo and the machine")


def usable(filed: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys of a recipe that only `train` takes. Its --nodes and --features are files."""

    def flags(*groups: type[Options]) -> set[str]:
        return {flag(field.name) for group in groups for field in dataclasses.fields(group)}

    trains, counts = flags(*GROUPS.values()) - flags(PlanOptions), flags(Counts)
    return {
        key: value
        for key, value in filed.items()
        if (name := flag(key.lower())) not in trains
        or (name in counts and isinstance(value, int | float))
    }


def run(arguments: argparse.Namespace) -> None:
    typed, counts = given(arguments, arguments.options), given(arguments, Counts)
    settings: dict[str, Any] = preset_rates(typed)
    if arguments.graph and is_partition(arguments.graph):
        if counts:
            raise InputError(
                f"{arguments.graph} has its own counts: leave out {flag(min(counts))}."
            )
        graph = arguments.graph
        contents = read_manifest(graph)
        rank_counts = arguments.ranks or [contents.parts]
    else:
        graph = contents = unpartitioned(dataclasses.replace(_public(arguments.graph), **counts))
        rank_counts = arguments.ranks or [RANKS_WITHOUT_PARTS]
        settings["cut_share"] = TYPICAL
    if arguments.calibrate:
        summary = read_record(arguments.calibrate / SUMMARY)
        summary["config"]["out"] = str(arguments.calibrate)  # it may have moved
        metrics = read_metrics(arguments.calibrate / METRICS)
        settings |= measured_rates(summary, metrics[summary["stages"][-1]["first_epoch"] :])
    options = options_from(PlanOptions, settings | typed)
    plans = [_plan(graph, contents, options, ranks) for ranks in rank_counts]
    assumed = dataclasses.asdict(options) | options.policy_record()
    size = {field.name: getattr(contents, field.name) for field in dataclasses.fields(Counts)}
    if arguments.json:
        print(json.dumps({"graph": size, "assumed": assumed, "projections": plans}, indent=2))
        return
    model = f"{options.layers} × {options.hidden} {options.model.upper()}"
    print(f"Projections, not measurements, for a {model} with")
    print(" ".join(f"{flag(name)} {assumed[name]:.6g}" for name in RATES if assumed[name]))
    print(
        "on {nodes:,} nodes ({train_nodes:,} for training), {edges:,} edges, "
        "{features:,} features and {classes:,} outputs.".format(**size)
    )
    if options.gpu:
        print(f"The {options.gpu}'s rates are assumed shares of its data sheet's peaks.")
    print("Under sni the forecasts are taken to come from a DPU.")
    for plan in plans:
        print(_text(plan))


def _public(name: Path | None) -> Counts:
    if name is None:
        return Counts()
    if str(name).lower() not in PUBLIC:
        raise InputError(
            f"{name} is neither a partition folder nor one of: {', '.join(PUBLIC)}.\n"
            "Run `snimpi partition` on it, or give --nodes, --edges and --features in its place."
        )
    return PUBLIC[str(name).lower()]


def _plan(
    graph: Path | Contents, contents: Contents, options: PlanOptions, ranks: int
) -> dict[str, Any]:
    projections = project(graph, options, ranks)
    own = workloads(contents, ranks, options.cut_share)
    step = project_step(contents, options, ranks)
    counted = isinstance(graph, Path) and options.cut_share is None
    real = "measured" if ranks == contents.parts else "extrapolated"
    return {
        "ranks": ranks,
        "halo_sizes": real if options.cut_share is None else "assumed",
        "cut_share": sum(s.cut_edges for s in own) / (sum(s.edges for s in own) or 1),
        "recommended": recommend(projections, options),
        "auto_would_choose": expected_choice(projections),
        "layout_rows": layout_rows(graph, contents, ranks, options.ranks_per_node)
        if counted
        else {},
        "sampled_step": step and dataclasses.asdict(step),
        "policies": {name: dataclasses.asdict(each) for name, each in projections.items()},
    }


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
    title = (
        f"The slowest of {plan['ranks']} ranks, from {plan['halo_sizes']} halo sizes, "
        f"with {plan['cut_share']:.1%} of the edges cut"
        + (" (--cut-share changes that):" if plan["halo_sizes"] == "assumed" else ":")
    )
    text = f"\n{title}\n{table(rows)}\nRecommended: {advice}. {outcome}"
    if step := plan["sampled_step"]:
        text += (
            f"\nA sampled step of {step['batch_size']:,} nodes at fan-out {step['fanout']} takes "
            f"{step['seconds']:.3g} s and sends {in_units(step['halo_bytes'])}, once its first "
            "aggregation is there."
        )
    return f"{text}\n{layouts_text(plan['layout_rows'])}".rstrip()
