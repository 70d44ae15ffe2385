"""What caches, layouts, relays and low-rank gradients save: `rows`, `runs` and `totals`."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import PLAIN, report, total_bytes
from snimpi.transport.counters import KINDS

NODE_RANKS = 4
METHODS = {
    "plain": {},
    "--cache 1": {"cache": 1},
    "--layout grid": {"layout": "grid"},
    "--layout vertex-cut": {"layout": "vertex-cut"},
    "--relay": {"relay": True},
    "a grid with all": {"cache": 0.4, "layout": "grid", "grid": 2, "relay": True},
    "a vertex cut with all": {"cache": 0.4, "layout": "vertex-cut", "relay": True},
}


def count_rows(folders):
    """Run by every rank: build each layout's routes, and count the rows that they send."""
    from snimpi.halo.operator import Operator
    from snimpi.halo.placement.halves import Halves
    from snimpi.halo.placement.laying_out import laid_out
    from snimpi.halo.placement.options import Placement
    from snimpi.training.loading import load_part
    from snimpi.transport.job import joined

    def sent(node_ranks, layout, relay=False):
        comm.node_of = [rank // node_ranks for rank in range(comm.size)]
        route = Operator.of_edges(part.edges, part.offsets, manifest.directed, comm).forward
        routes = laid_out(route, Placement(layout=layout, relay=relay), False, comm).routes
        far = np.not_equal(comm.node_of, comm.node_of[comm.rank])
        halves = [routes.expand, routes.fold] if isinstance(routes, Halves) else [routes]
        own = sum(np.array(half.outgoing.counts)[far].sum() for half in halves)
        return sum(comm.allgather(own)) / manifest.nodes

    rows = []
    with joined() as comm:
        for folder in folders:
            _, manifest, part = load_part(folder, {}, comm, built_in_model=False)
            row = {"Partition": Path(folder).name}
            row |= {layout: sent(1, layout) for layout in ("rows", "vertex-cut", "grid", "auto")}
            row["between nodes: rows"] = sent(NODE_RANKS, "rows")
            row["--relay"] = sent(NODE_RANKS, "rows", True)
            rows.append(row | {"auto, between nodes": sent(NODE_RANKS, "auto", None)})
        if comm.rank == 0:
            report(f"placement-rows-{comm.size}", rows)


def rows():
    for ranks, names in [
        (16, ["blogcatalog", "amazon-computers", "tolokers"]),
        (64, ["blogcatalog"]),
    ]:
        folders = [harness.public_graph(name, ranks) for name in names]
        folders += [
            harness.partitioned(harness.generated("reddit-like", 0.5), "reddit-like-0.5", ranks)
        ]
        if ranks == 16 and "WORDNET" in os.environ:
            folders += [harness.partitioned(os.environ["WORDNET"], "wordnet", ranks)]
        command = [sys.executable, "-m", "benchmarks.placement", "count", *map(str, folders)]
        subprocess.run([harness.MPIRUN, "-n", str(ranks), *command], check=True, cwd=harness.ROOT)


def runs(ranks=16):
    """Train BlogCatalog on simulated nodes under each method, beside one rank."""

    def on_nodes(command):
        nodes = [f"MPIR_CVAR_NUM_CLIQUES={ranks // NODE_RANKS}", "MPIR_CVAR_CLIQUES_BY_BLOCK=1"]
        return ["env", *nodes, harness.MPIRUN, "-n", str(ranks), *command]

    graph, table = harness.public_graph("blogcatalog", ranks), []
    for model in ("gcn", "sage"):
        job = {"graph": graph, "model": model, "hidden": 64, "epochs": 5, "halo": "exact"} | PLAIN
        found = harness.train_all([job | each for each in METHODS.values()], ranks, on_nodes)
        alone, *losses = (
            np.array([record["loss"] for record in run["metrics"]])
            for run in harness.train_all([job], 1) + found
        )
        table += [
            {
                "Model": model,
                "Method": method,
                "Halo, MB": run["bytes"]["halo"] / 1e6,
                "Between nodes, MB": run["bytes"]["halo_between_nodes"] / 1e6,
                "Loss against one rank's": float(abs(own / alone - 1).max()),
            }
            for method, run, own in zip(METHODS, found, losses, strict=True)
        ]
    report("placement-runs", table)


def total_row(graph, model, exact, coded):
    scores = [statistics.fmean(run["test_score"] for run in each) for each in (exact, coded)]
    sent = [statistics.fmean(map(total_bytes, each)) for each in (exact, coded)]
    kinds = {kind: statistics.fmean(run["bytes"][kind] for run in coded) / 1e6 for kind in KINDS}
    return {
        "Graph": graph,
        "Model": model,
        "exact, %": harness.percent(exact),
        "corrected, %": harness.percent(coded),
        "Points": f"{100 * (scores[1] - scores[0]):+.2f}",
        "exact, MB": round(sent[0] / 1e6),
        "corrected, MB": round(sent[1] / 1e6),
        "Times fewer": sent[0] / sent[1],
        **{kind: kinds[kind] for kind in ("halo", "weights", "evaluation", "setup")},
        "Warnings": sum(len(run["warnings"]) for run in coded),
    }


def totals():
    cells = [
        (g, m) for g in ("blogcatalog", "amazon-computers", "coauthor-cs") for m in ("gcn", "sage")
    ]
    halos = "exact", "corrected"
    jobs = {(g, m, halo): (g, {"model": m, "halo": halo}) for g, m in cells for halo in halos}
    found = harness.kept_runs(jobs, 4, 3, plain=False)
    report("placement-totals", [total_row(*c, *(found[*c, h] for h in halos)) for c in cells])


def large_totals():
    job = {"graph": harness.generated_graph("products-like", 2), "threads": 1}
    found = [harness.over_seeds(job | {"halo": halo}, 2, 3) for halo in ("exact", "corrected")]
    report("placement-large-totals", [total_row("products-like", "gcn", *found)])


PARTS = {part.__name__: part for part in (rows, runs, totals, large_totals)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["count"]:
        count_rows(sys.argv[2:])
    else:
        for name in sys.argv[1:] or PARTS:
            PARTS[name]()
