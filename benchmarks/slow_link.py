"""Every policy over a real slow link: 2 ranks of one thread, TCP between two namespaces."""

import argparse
import statistics
from dataclasses import replace

from benchmarks.harness import generated_graph, public_graph, report, train_all
from benchmarks.link import shaped_link
from snimpi.halo.policies import POLICIES
from snimpi.planning.projection import project
from snimpi.planning.rates import PlanOptions, calibrated
from snimpi.transport.ledger import KINDS

WARMUP, INTERVAL = 2, 5  # the warm-up's length does not change what a later epoch costs
RACED = ("exact", "sampled", "sni", "quantized", "corrected")


def timing_job(graph, halo):
    if "warmup" in POLICIES[halo].defaults:
        return {"graph": graph, "halo": halo, "warmup": WARMUP, "epochs": WARMUP + INTERVAL}
    return {"graph": graph, "halo": halo, "epochs": WARMUP + 3}


def split(run, *activities):
    return statistics.fmean(sum(r["time"][a] for a in activities) for r in run["metrics"][WARMUP:])


def row(link, run, reference, counted=None, planned=None):
    reported = sum(run["bytes"][kind] for kind in KINDS)
    return {
        "link": link,
        "policy": run["config"]["halo"],
        "epoch (s)": run["epoch_seconds"],
        "× exact in shared memory": run["epoch_seconds"] / reference["epoch_seconds"],
        "dense": split(run, "dense"),
        "local SpMM": split(run, "local_spmm"),
        "halo SpMM": split(run, "halo_spmm"),
        "policy work": split(run, "policy", "predictor_wait"),
        "waiting": split(run, "halo_wait", "allreduce"),
        "halo MB an epoch": statistics.fmean(r["bytes"]["halo"] for r in run["metrics"][WARMUP:])
        / 1e6,
        "counters ÷ reported": f"{counted / reported:.3f}" if counted else "",
        "planned ÷ measured": f"{planned / run['epoch_seconds']:.2f}" if planned else "",
    }


def rates_from_another_graph():
    """`snimpi plan`'s rates, from an exact run on a graph of another size, degree and width."""
    graph = generated_graph("reddit-like", 2)
    (run,) = train_all([timing_job(graph, "exact")], 2)
    return calibrated(PlanOptions(), run, run["metrics"])


def epochs(speeds, policies):
    graph, rates = generated_graph("products-like", 2), rates_from_another_graph()
    (shared,) = train_all([timing_job(graph, "exact")], 2)
    rows = [row("shared memory", shared, shared)]
    for megabits in speeds:
        with shaped_link(megabits) as link:
            for halo in policies:
                before = link.bytes_sent()
                (run,) = train_all([timing_job(graph, halo)], 2, link.launcher)
                planned = (
                    project(graph, replace(rates, link_gbps=megabits / 1e3), 2)[halo].seconds
                    if megabits
                    else None
                )
                name = f"{megabits} Mbit/s" if megabits else "unshaped"
                rows.append(row(name, run, shared, link.bytes_sent() - before, planned))
    report("slow_link", rows)


def seconds_to_reach(run, target):
    """Training and validation time until the validation score first reaches the target."""
    spent = 0
    for record in run["metrics"]:
        spent += record["seconds"] + record["evaluation_seconds"]
        if (record.get("valid_score") or 0) >= target:
            return spent
    return "not in 200 epochs"


def race(megabits):
    rows = []
    with shaped_link(megabits) as link:
        for name in ("blogcatalog", "amazon-computers"):
            job = {"graph": public_graph(name, 2), "hidden": 64}
            runs = train_all([job | {"halo": halo} for halo in RACED], 2, link.launcher)
            target = runs[0]["valid_score"] - 0.005
            rows += [
                {
                    "graph": name,
                    "policy": halo,
                    "seconds to the target": seconds_to_reach(run, target),
                    "seconds for 200 epochs": run["total_seconds"],
                    "best validation score": f"{run['valid_score']:.2%}",
                }
                for halo, run in zip(RACED, runs, strict=True)
            ]
    report("time_to_score", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--megabits", type=int, nargs="*", default=[0, 1000, 100], help="0: unshaped"
    )
    parser.add_argument("--policies", nargs="+", default=list(POLICIES))
    parser.add_argument("--race", type=int, nargs="*", default=[100], metavar="MEGABITS")
    arguments = parser.parse_args()
    if arguments.megabits:
        epochs(arguments.megabits, arguments.policies)
    for megabits in arguments.race:
        race(megabits)


if __name__ == "__main__":
    main()
