"""`snimpi plan`"""

import argparse
import dataclasses
import json
import shlex
from pathlib import Path
from typing import Any

from snimpi.cli.flags import add_flags, given
from snimpi.cli.output import layouts_text, table
from snimpi.disk import read_toml
from snimpi.errors import InputError
from snimpi.graph import read_manifest
from snimpi.graph.limits import in_units
from snimpi.graph.store.manifest import Contents, is_partition
from snimpi.halo.policies import DEFAULT
from snimpi.options import Options, flag, options_from
from snimpi.planning.commands import Partitioning, Paths, commands, flags_of
from snimpi.planning.counts import PUBLIC, Counts, unpartitioned
from snimpi.planning.layouts import layout_rows
from snimpi.planning.models import cost_of
from snimpi.planning.options import JobOptions, PlanOptions, preset_rates
from snimpi.planning.projection import MOST_RANKS, project
from snimpi.planning.rates import measured_rates
from snimpi.planning.sampled_step import project_step
from snimpi.planning.search import candidates, fewest_ranks
from snimpi.planning.workload import TYPICAL, workloads
from snimpi.runs.folder import METRICS, read_metrics
from snimpi.runs.record import SUMMARY, read_record
from snimpi.training.options import GROUPS

OPTIONS = PlanOptions
RATES = (
    *("ranks_per_node", "link_gbps", "node_gbps", "latency_us", "dense_gflops", "spmm_gbs"),
    *("memory_gbs", "memory_gib", "dpu_gbs", "ranks_per_dpu", "near_memory_gbs"),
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
    parser.add_argument(
        "--source", type=Path, metavar="FILE", help="what the commands are to partition"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_flags(parser, Counts, "counts, in place of a GRAPH or of a public one's own")
    add_flags(parser, JobOptions, "the job, as for train; the plan keeps what you give")
    add_flags(parser, PlanOptions, "the cut and the machine")


def _names(*groups: type[Options]) -> set[str]:
    return {field.name for group in groups for field in dataclasses.fields(group)}


def usable(filed: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys of a recipe that only `train` takes. Its --nodes and --features are files."""
    trains, counts = _names(*GROUPS.values()) - _names(PlanOptions), _names(Counts)
    return {
        key: value
        for key, value in filed.items()
        if (name := key.lower().replace("-", "_")) not in trains
        or (name in counts and isinstance(value, int | float))
    }


def run(arguments: argparse.Namespace) -> None:
    typed, counts = given(arguments, arguments.options), given(arguments, Counts)
    settings, graph, source = preset_rates(typed), arguments.graph, arguments.source
    if graph and is_partition(graph):
        if counts:
            raise InputError(f"{graph} has its own counts: leave out {flag(min(counts))}.")
        contents, paths = read_manifest(graph), Paths(graph.resolve().name, graph, source)
        rank_counts, assumed = arguments.ranks or [contents.parts], {}
    else:
        contents = unpartitioned(dataclasses.replace(_public(graph), **counts))
        name = str(graph).lower() if graph else source.resolve().stem if source else ""
        paths = Paths(name or "graph", source=source, public=bool(graph))
        rank_counts, assumed = arguments.ranks or [RANKS_WITHOUT_PARTS], {"cut_share": TYPICAL}
    if arguments.calibrate:
        summary = read_record(arguments.calibrate / SUMMARY)
        summary["config"]["out"] = str(arguments.calibrate)  # it may have moved
        metrics = read_metrics(arguments.calibrate / METRICS)
        settings |= measured_rates(summary, metrics[summary["stages"][-1]["first_epoch"] :])
    options = options_from(PlanOptions, assumed | settings | typed)
    machine = _names(PlanOptions) - _names(JobOptions)
    job = {name: value for name, value in typed.items() if name not in machine}
    filed = read_toml(arguments.config) if arguments.config else {}
    rest = {key.lower().replace("-", "_"): filed[key] for key in filed if key not in usable(filed)}
    plans = [_plan(paths, contents, options, ranks, job, rest) for ranks in rank_counts]
    record = dataclasses.asdict(options) | options.policy_record()
    size = {field.name: getattr(contents, field.name) for field in dataclasses.fields(Counts)}
    if arguments.json:
        print(json.dumps({"graph": size, "assumed": record, "projections": plans}, indent=2))
        return
    model = f"{options.layers} × {options.hidden} {options.model.upper()}"
    print(f"Projections, not measurements, for a {model}{' on links' * options.links} with")
    print(" ".join(f"{flag(name)} {record[name]:.6g}" for name in RATES if record[name]))
    print(
        "on {nodes:,} nodes ({train_nodes:,} for training), {edges:,} edges, "
        "{features:,} features and {classes:,} outputs.".format(**size)
    )
    if options.gpu:
        print(f"The {options.gpu}'s rates are assumed shares of its data sheet's peaks.")
    for plan in plans:
        print(_text(plan, options))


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
    paths: Paths,
    contents: Contents,
    options: PlanOptions,
    ranks: int,
    typed: dict[str, Any],
    rest: dict[str, Any],
) -> dict[str, Any]:
    """`typed` has the settings of `train` that matter here, and `rest` a recipe's others."""
    folder, cost = paths.partition, cost_of(contents, options, ranks)
    projections = project(folder or contents, options, ranks)
    tried = candidates(contents, options, typed, ranks)
    best = next((each for each in tried if each.projection.fits), None)
    if folder and contents.parts % ranks:
        paths = dataclasses.replace(paths, partition=None)
    job = None if paths.partition else Partitioning.of(contents, ranks)
    own = workloads(contents, ranks, options.cut_share)
    real = "measured" if ranks == contents.parts else "extrapolated"
    counted = folder if options.cut_share is None else None
    return {
        "ranks": ranks,
        "halo_sizes": real if options.cut_share is None else "assumed",
        "cut_share": sum(s.cut_edges for s in own) / (sum(s.edges for s in own) or 1),
        "policies": {name: dataclasses.asdict(each) for name, each in projections.items()},
        "auto_would_choose": projections[DEFAULT].policy,
        "layout_rows": layout_rows(counted, contents, ranks, options.ranks_per_node)
        if counted
        else {},
        "sampled_step": dataclasses.asdict(project_step(cost))
        if cost.model.takes_batches
        else None,
        "tried": [{"flags": flags_of(a)} | dataclasses.asdict(b) for a, b in tried],
        "recommended": best and options.choices()[0].name,
        "fewest_ranks": ranks if best else fewest_ranks(contents, options, typed, ranks),
        "partitioning": job and dataclasses.asdict(job),
        "commands": commands(
            paths, job, options, ranks, {**rest, **typed, **best.changes}, best.projection
        )
        if best
        else [],
    }


def _cells(projection: dict[str, Any], limited: bool) -> dict[str, str]:
    return {
        "epoch (s)": f"{projection['seconds']:.3g}",
        "waiting (s)": f"{projection['waiting_seconds']:.3g}",
        "sent an epoch": in_units(projection["halo_bytes"]),
        "memory": in_units(projection["memory_bytes"]),
    } | ({"fits": "yes" if projection["fits"] else "NO"} if limited else {})


def _text(plan: dict[str, Any], options: PlanOptions) -> str:
    limited, auto, tried = bool(options.memory_gib), plan["policies"][DEFAULT], plan["tried"]
    lines = [
        f"\nThe slowest of {plan['ranks']} ranks, from {plan['halo_sizes']} halo sizes, "
        f"with {plan['cut_share']:.1%} of the edges cut"
        + (" (--cut-share changes that):" if plan["halo_sizes"] == "assumed" else ":"),
        table([{"--halo": n} | _cells(each, limited) for n, each in plan["policies"].items()]),
        f"auto would choose {auto['policy']}, and as its placement: {auto['placement']}.",
    ]
    if step := plan["sampled_step"]:
        lines.append(
            f"A sampled step of {step['batch_size']:,} nodes at fan-out {step['fanout']} takes "
            f"{step['seconds']:.3g} s and sends {in_units(step['halo_bytes'])}, once its first "
            "aggregation is there."
        )
    rows = [
        {"with": shlex.join(each["flags"]) or "no change", "policy": each["policy"]}
        | _cells(each, limited)
        for each in tried
    ]
    lines += [layouts_text(plan["layout_rows"]), table(rows), ""]
    if not plan["commands"]:
        more = (
            f"--ranks {ranks} would" if (ranks := plan["fewest_ranks"]) else "more ranks would not"
        )
        return "\n".join([*lines, f"Nothing fits in {options.memory_gib:g} GiB, and {more}."])
    if job := plan["partitioning"]:
        lines.append(
            f"Partitioning takes {job['tasks']} task(s) of {in_units(job['memory_bytes'])}, about "
            f"{job['seconds'] / 60:,.1f} min, and {in_units(job['disk_bytes'])} of disk."
        )
    first = "first settings that fit" if limited else "job (--memory-gib checks that it fits)"
    return "\n".join([*lines, f"To submit the {first}:\n", *plan["commands"]])
