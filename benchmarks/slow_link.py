"""Every policy over a real slow link: 2 ranks of one thread, TCP between two namespaces."""

import argparse
import json
import statistics

from benchmarks.harness import OUT, PLAIN, generated_graph, public_graph, report, train_all
from benchmarks.link import shaped_link
from snimpi.halo.policies import POLICIES
from snimpi.planning.options import PAYLOAD_SHARE, PlanOptions
from snimpi.planning.projection import project
from snimpi.planning.rates import measured_rates
from snimpi.transport.counters import KINDS

WARMUP, INTERVAL = 2, 5  # the warm-up's length does not change what a later epoch costs
SHAPES = ("products-like", "reddit-like")
ROUNDS = {0: 1, 1000: 3, 100: 1}  # by Mbit/s; on the slowest link the machine's noise hardly shows
CASES = {halo: {"halo": halo} | ({} if halo == "auto" else PLAIN) for halo in POLICIES} | {
    "exact, cache 1": {"halo": "exact"} | PLAIN | {"cache": 1},
    "exact, placed": {"halo": "exact"},
    "sni, published": {"halo": "sni", "forecaster": "trend", "drift": "none"},
    "sni, corrected gradients": {"halo": "sni", "halo_backward": "corrected"},
    "stale, interval 2": {"halo": "stale", "interval": 2},
}
RACED = ("exact", "sampled", "sni", "quantized", "corrected")


def timing_job(graph, case):
    job = {"graph": graph} | CASES[case]
    if "warmup" in POLICIES[job["halo"]].defaults:
        return job | {"warmup": WARMUP, "epochs": WARMUP + job.get("interval", INTERVAL)}
    if job["halo"] == "auto":  # in a shorter run, no cache would repay its set-up
        return job | {"epochs": 30}
    return job | {"epochs": WARMUP + 3}


def steady(run):
    return run["metrics"][WARMUP + (run["config"]["halo"] == "auto") :]


def seconds(run):
    return statistics.fmean(record["seconds"] for record in steady(run))


def mean(run, group, *keys):
    return statistics.fmean(sum(record[group][key] for key in keys) for record in steady(run))


def median_run(runs):
    return sorted(runs, key=seconds)[len(runs) // 2]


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
    before = link.bytes_sent()
    (run,) = train_all([job], 2, link.launcher)
    return run | {"counted": link.bytes_sent() - before}


def epochs(megabits, cases, shape):
    """Each round runs exact in shared memory, then exact on the other graph for `plan`'s rates,
    then every case over the link. A row is its case's median round."""
    graph, other = (generated_graph(each, 2) for each in sorted(SHAPES, key=lambda s: s != shape))
    with shaped_link(megabits) as link:
        rounds = [
            train_all([timing_job(graph, "exact"), timing_job(other, "exact")], 2)
            + [over_link(link, timing_job(graph, case)) for case in cases]
            for _ in range(ROUNDS[megabits])
        ]
    (OUT / f"slow_link-{shape}-{megabits}-runs.json").write_text(json.dumps(rounds))
    shared, calibration, *runs = map(median_run, zip(*rounds, strict=True))
    rates = measured_rates(calibration, calibration["metrics"])
    machine = rates | {"link_gbps": megabits / 1e3, "cache": 0, "layout": "rows"}
    planned = project(graph, PlanOptions(**machine), 2) | {"auto": None} if megabits else {}
    name = f"{megabits} Mbit/s" if megabits else "unshaped"
    rows = [row("shared memory", "exact", shared, shared)]
    rows += [row(name, c, run, shared, planned.get(c)) for c, run in zip(cases, runs, strict=True)]
    report(f"slow_link-{shape}-{megabits}", rows)
    if megabits == 1000 and "exact" in cases:  # at 100, the rate is too uncertain beside the SpMM
        print(f"Local SpMM hidden: {hidden_share(runs[cases.index('exact')], megabits):.0%}\n")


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
