"""About how much memory a rank needs to train a GCN on one part."""

from snimpi.graph.manifest import Contents

PROCESS_BYTES = 135 << 20  # Python, NumPy, SciPy, HDF5 and MPI
EDGE_BYTES = 20
SNI_COPIES = 2  # of each stream's halo and boundary rows, from which forecasts start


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


def training_bytes(
    contents: Contents, part: int, *, layers: int = 3, hidden: int = 128, sni: bool = True
) -> int:
    exchanged = contents.part_halo_rows[part] + contents.part_sent_rows[part]
    own = contents.part_rows[part], contents.part_edges[part]
    # The first layer's halo is fetched once, and the last is exchanged on its narrower side.
    streams = (layers - 2) * hidden + min(hidden, contents.classes) if layers > 1 else 0
    kept = 4 * exchanged * sni * SNI_COPIES * streams
    return round(exact_bytes(contents, *own, exchanged, layers, hidden) + kept)
