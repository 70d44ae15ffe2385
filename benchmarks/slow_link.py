"""Every policy over a real slow link: 2 ranks of one thread, TCP between two namespaces."""

import argparse
import statistics

from benchmarks.harness import PLAIN, generated_graph, public_graph, report, train_all
from benchmarks.link import shaped_link
from benchmarks.turns import in_turns
from snimpi.halo.policies import POLICIES
from snimpi.planning.options import PAYLOAD_SHARE, PlanOptions
from snimpi.planning.projection import project
from snimpi.planning.rates import measured_rates
from snimpi.transport.counters import KINDS

WARMUP, INTERVAL = 2, 5  # the warm-up's length does not change what a later epoch costs
SHAPES = ("products-like", "reddit-like")
CASES = {halo: {"halo": halo} | ({} if halo == "auto" else PLAIN) for halo in POLICIES} | {
    "exact, cache 1": {"halo": "exact"} | PLAIN | {"cache": 1},
    "exact, placed": {"halo": "exact"},
    "sni, published": {"halo": "sni", "forecaster": "trend", "drift": "none"},
    "sni, corrected gradients": {"halo": "sni", "halo_backward": "corrected"},
    "stale, interval 2": {"halo": "stale", "interval": 2},
}
RACED = ("exact", "sampled", "sni", "quantized", "corrected")


def timing_job(graph, case, epochs):
    job = {"graph": graph, "epochs": WARMUP + epochs} | CASES[case]
    if job["halo"] == "auto" or case == "exact, placed":  # a short run repays no cache
        return job | {"epochs": 30}
    return job | ({"warmup": WARMUP} if "warmup" in POLICIES[job["halo"]].defaults else {})


def steady(run):
    return run["metrics"][WARMUP + (run["config"]["halo"] == "auto") :]


def seconds(run):
    return statistics.fmean(record["seconds"] for record in steady(run))


def mean(run, group, *keys):
    return statistics.fmean(sum(record[group][key] for key in keys) for record in steady(run))


def row(link, case, run, shared, planned=None):
    reported = sum(run["bytes"][kind] for kind in KINDS)
    return {
        "link": link,
        "policy": case,
        "epoch (s)": seconds(run),
        "× shared": seconds(run) / seconds(shared),
        "dense": mean(run, "time", "dense"),
        "local SpMM": mean(run, "time", "local_spmm"),
        "halo SpMM": mean(run, "time", "halo_spmm"),
        "policy work": mean(run, "time", "policy", "predictor_wait"),
        "waiting": mean(run, "time", "halo_wait", "allreduce"),
        "halo MB": mean(run, "bytes", "halo") / 1e6,
        "counters ÷ reported": f"{run['counted'] / reported:.3f}" if "counted" in run else "",
        "planned ÷ measured": f"{planned.seconds / seconds(run):.2f}" if planned else "",
    }


def over_link(link, job):
    """Return the job's run over the link, and that of `exact` in shared memory, in turns."""
    before, shared = link.bytes_sent(), {key: job[key] for key in ("graph", "epochs")}
    runs = in_turns({"link": job, "shared": shared | CASES["exact"]}, 2, {"link": link.launcher})
    return runs["link"] | {"counted": link.bytes_sent() - before}, runs["shared"]


def epochs(megabits, cases, shape):
    """`plan` takes its rates from `exact` on the other graph, in shared memory."""
    graph, other = (generated_graph(each, 2) for each in sorted(SHAPES, key=lambda s: s != shape))
    count = INTERVAL * (1 if megabits == 100 else 2)
    (calibration,) = train_all([timing_job(other, "exact", count)], 2)
    with shaped_link(megabits) as link:
        pairs = {case: over_link(link, timing_job(graph, case, count)) for case in cases}
    rates = measured_rates(calibration, calibration["metrics"])
    machine = rates | {"link_gbps": megabits / 1e3, "cache": 0, "layout": "rows"}
    planned = project(graph, PlanOptions(**machine), 2) | {"auto": None} if megabits else {}
    name = f"{megabits} Mbit/s" if megabits else "unshaped"
    shared = pairs[cases[0]][1]
    rows = [row("shared memory", "exact", shared, shared)]
    rows += [row(name, case, *pair, planned.get(case)) for case, pair in pairs.items()]
    report(f"slow_link-{shape}-{megabits}", rows)
    if megabits == 1000 and "exact" in cases:  # at 100, the rate is too uncertain beside the SpMM
        print(f"Local SpMM hidden: {hidden_share(pairs['exact'][0], megabits):.0%}\n")


def hidden_share(run, megabits):
    """The link's busy time that no rank spent waiting, over the local SpMM's time."""
    on_link = mean(run, "bytes", "halo") / 2 / (PAYLOAD_SHARE * megabits * 1e6 / 8)
    return (on_link - mean(run, "time", "halo_wait")) / mean(run, "time", "local_spmm")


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
            job = {"graph": public_graph(name, 2), "hidden": 64} | PLAIN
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
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--shape", choices=SHAPES, default=SHAPES[0])
    parser.add_argument("--race", type=int, nargs="*", default=[100], metavar="MEGABITS")
    arguments = parser.parse_args()
    for megabits in arguments.megabits:
        epochs(megabits, arguments.cases, arguments.shape)
    for megabits in arguments.race:
        race(megabits)


if __name__ == "__main__":
    main()
