"""Projects the time, memory and disk that `--method streaming` needs for a source of arrays.

The rates are those of `python -m benchmarks.large_graph` at scale 40, on a Zen 5 with a local disk.
A graph of a tenth of that size takes about 0.6 of the projected time.
"""

from typing import NamedTuple

from snimpi.graph.limits import BYTES_PER_NODE

# For each node, edge and feature value: what the ranks share, and what one rank does for all.
SHARED_SECONDS = (2e-6, 430e-9, 42e-9)
SERIAL_SECONDS = (0.2e-6, 12e-9, 3e-9)
STARTING_SECONDS = 1.0
WORKING_BYTES = 500 << 20  # the interpreter, MPI, the blocks in hand, and METIS on the communities
SHARED_BYTES_PER_NODE = 12  # of BYTES_PER_NODE, those that the ranks divide among themselves


class Cost(NamedTuple):
    seconds: float
    memory: int  # bytes at the peak of the largest rank
    disk: int  # bytes beside --out at their peak, the partition included


def partitioning_cost(nodes: int, edges: int, features: int, ranks: int) -> Cost:
    """`edges` counts both directions, and `features` the values that each node stores."""
    counts = nodes, edges, nodes * features
    rates = zip(counts, SHARED_SECONDS, SERIAL_SECONDS, strict=True)
    seconds = sum(count * (shared / ranks + serial) for count, shared, serial in rates)
    per_node = BYTES_PER_NODE - SHARED_BYTES_PER_NODE * (1 - 1 / ranks)
    # The edges take the most while they are sorted, and the features while they are reordered.
    disk = max(24 * edges, 12 * edges + 8 * nodes * features) + 24 * nodes
    return Cost(STARTING_SECONDS + seconds, int(WORKING_BYTES + per_node * nodes), disk)
