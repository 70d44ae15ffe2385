"""SNI-GNN beside exact training, on the built-in graph: mpirun -n 4 python examples/demo.py"""

from mpi4py import MPI

import snimpi

MODEL = {"hidden": 64, "norm": "layer", "residual": True}
RUNS = {
    "exact": {},
    "local": {},
    "sni": {"predictor": "daemon"},
    "corrected": {},
}


def say(*cells):
    if MPI.COMM_WORLD.rank == 0:
        print("{:<10}{:>10}{:>10}{:>10}{:>10}{:>10}".format(*cells), flush=True)


say("--halo", "accuracy", "halo MB", "total MB", "ms/epoch", "seconds")
for halo, options in RUNS.items():
    run = snimpi.train(halo=halo, out=f"runs/demo-{halo}", overwrite=True, **MODEL, **options)
    sent = run["bytes"]
    total = sum(sent[kind] for kind in ("halo", "weights", "evaluation", "setup", "control"))
    say(
        halo,
        f"{run['test_score']:.1%}",
        f"{sent['halo'] / 1e6:.1f}",
        f"{total / 1e6:.1f}",
        f"{run['epoch_seconds'] * 1e3:.1f}",
        f"{run['total_seconds']:.1f}",
    )
if MPI.COMM_WORLD.rank == 0:
    print("On one machine bytes are nearly free. docs/benchmarks.md has the times on slow links.")
