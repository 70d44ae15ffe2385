"""Reruns the figures in docs/, one after another: `make bench [BENCHMARKS="NAME ..."]`."""

import subprocess
import sys

from benchmarks.harness import DATA, OUT, ROOT, generated_graph

TIMED = (
    "time_to_accuracy",
    "peers",
    "links",
    "memory",
    "torch_speed",
    "scaling",
    "predictor_wait",
    "optimisations",
    "codec_cost",
    "trace_cost",
    "partitioning",
    "large_graph",
    "slow_link",
)
SCORED = (
    "cora",
    "forecast_error",
    "safety",
    "policies",
    "precisions",
    "torch_scores",
    "placement",
    "warm_start",
    "models",
)


def arguments(name):
    if name in ("codec_cost", "trace_cost"):
        return [generated_graph("products-like", 2)]
    if name == "partitioning":
        public = [
            "amazon-computers/graph.npz",
            "coauthor-cs/graph.npz",
            "tolokers/tolokers.npz",
            "cora",
        ]
        return [*(DATA / each for each in public)]
    return []


failed = []
for name in sys.argv[1:] or (*TIMED, *SCORED, "kills"):
    print(f"## {name}\n", flush=True)
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments(name)]
    if subprocess.run(command, cwd=ROOT).returncode:
        failed.append(name)
print(f"Tables, JSON and plots are in {OUT}.")
sys.exit(f"These failed: {', '.join(failed)}." if failed else 0)
