"""About how much memory a rank needs to train a GCN on one part."""

from snimpi.graph.manifest import Contents

PROCESS_BYTES = 135 << 20  # Python, NumPy, SciPy, HDF5 and MPI
EDGE_BYTES = 20
SNI_COPIES = 2  # of each stream's halo and boundary rows, from which forecasts start


def training_bytes(
    contents: Contents, part: int, *, layers: int = 3, hidden: int = 128, sni: bool = True
) -> int:
    rows = contents.part_rows[part]
    features = rows * contents.features * 4
    if contents.sparse_features:
        features = contents.part_feature_entries[part] * 16
    activations = rows * ((layers + 1) * hidden + contents.classes) * 4
    # The first layer's halo is fetched once, and the last is exchanged on its narrower side.
    streams = (layers - 2) * hidden + min(hidden, contents.classes) if layers > 1 else 0
    exchanged = contents.part_halo_rows[part] + contents.part_sent_rows[part]
    halo = exchanged * (hidden + sni * SNI_COPIES * streams) * 4
    return PROCESS_BYTES + features + activations + contents.part_edges[part] * EDGE_BYTES + halo
