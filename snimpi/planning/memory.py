"""About how much memory a rank needs to train a GCN on one part."""

from snimpi.graph.manifest import Contents
from snimpi.halo.options import PolicyOptions
from snimpi.planning.workload import FLOAT, Gcn

PROCESS_BYTES = 135 << 20  # Python, NumPy, SciPy, HDF5 and MPI
EDGE_BYTES = 20


def exact_bytes(
    contents: Contents, rows: float, edges: float, exchanged_rows: float, layers: int, hidden: int
) -> float:
    """Under `exact`, for a rank with so many own rows, edges, and halo and boundary rows."""
    features = (
        4 * contents.feature_entries / contents.nodes
        if contents.sparse_features
        else contents.features
    )
    floats = rows * (features + (layers + 1) * hidden + contents.classes) + exchanged_rows * hidden
    return PROCESS_BYTES + 4 * floats + EDGE_BYTES * edges


def training_bytes(contents: Contents, part: int, layers: int, hidden: int, policy: str) -> int:
    halo = contents.part_halo_rows[part]
    own = contents.part_rows[part], contents.part_edges[part], halo + contents.part_sent_rows[part]
    choices, kept = PolicyOptions(halo=policy).choices(), 0.0
    for each in Gcn(contents, layers, hidden).exchanges():
        choice = choices[each.role.backward]
        kept += each.width * choice.policy.cost(choice.settings, each.width, each.role).kept
    return round(exact_bytes(contents, *own, layers, hidden) + FLOAT * halo * kept)
