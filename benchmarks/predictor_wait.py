"""How much of an `sni` epoch is spent waiting for the predictor, beside `stale`'s epoch.

The host's worker and the daemon take their time from the ranks' cores, which a DPU would not.
Times are means over the whole intervals that follow the warm-up.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean

WARMUP, INTERVAL = 8, 5
SNI = ["--halo=sni", "--ratio=0.3"]
CASES = {
    "stale": ["--halo=stale"],
    "sni, host": [*SNI, "--predictor=host"],
    "sni, daemon": [*SNI, "--predictor=daemon"],
}


def snimpi(*words, ranks=None):
    mpirun = shutil.which("mpirun", path=Path(sys.executable).parent) or "mpirun"
    launcher = [mpirun, "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, "-m", "snimpi", *map(str, words)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def measure(graph, out, flags, ranks, intervals):
    epochs = WARMUP + intervals * INTERVAL
    schedule = [f"--warmup={WARMUP}", f"--interval={INTERVAL}", f"--epochs={epochs}"]
    snimpi("train", graph, f"--out={out}", f"--eval-every={epochs}", *schedule, *flags, ranks=ranks)
    summary = json.loads((out / "summary.json").read_text())
    if summary["predictor"]["fallbacks"]:
        sys.exit(f"{' '.join(flags)} lost its predictor, so its times mean nothing.")
    records = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    waits = [record["time"].get("predictor_wait", 0) for record in records[WARMUP:]]
    return {"epoch_seconds": summary["epoch_seconds"], "wait_seconds": mean(waits)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the products-like graph")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--intervals", type=int, default=4)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        source, graph = Path(name, "source.npz"), Path(name, "graph")
        snimpi("generate", "--shape=products-like", f"--scale={arguments.scale}", f"--out={source}")
        snimpi("partition", source, f"--parts={arguments.ranks}", f"--out={graph}")
        results = {
            case: measure(graph, Path(name, case), flags, arguments.ranks, arguments.intervals)
            for case, flags in CASES.items()
        }

    print("| Policy | Epoch (s) | Against stale | Waiting for the predictor |\n|---|---|---|---|")
    for case, times in results.items():
        epoch, stale = times["epoch_seconds"], results["stale"]["epoch_seconds"]
        waiting = times["wait_seconds"] / epoch
        print(f"| {case} | {epoch:.3f} | {epoch / stale:.2f} | {waiting:.2%} |")
    out = Path("build/benchmarks/predictor_wait.json")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps({"settings": vars(arguments), "results": results}, indent=2))


if __name__ == "__main__":
    main()
