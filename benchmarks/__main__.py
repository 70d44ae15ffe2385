"""Reruns the figures in docs/, one after another: `make bench [BENCHMARKS="NAME ..."]`."""

import subprocess
import sys

from benchmarks.harness import OUT, ROOT, generated_graph

TIMED = ("peers", "predictor_wait", "codec_cost", "trace_cost", "partitioning", "slow_link")
SCORED = ("cora", "forecast_error", "policies", "preaggregation", "models", "paper", "kills")
TAKE_A_GRAPH = ("codec_cost", "trace_cost")

failed = []
for name in sys.argv[1:] or TIMED + SCORED:
    print(f"## {name}\n", flush=True)
    graph = [generated_graph("products-like", 2)] if name in TAKE_A_GRAPH else []
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *graph], cwd=ROOT).returncode:
        failed.append(name)
print(f"Tables, JSON and plots are in {OUT}.")
sys.exit(f"These failed: {', '.join(failed)}." if failed else 0)
