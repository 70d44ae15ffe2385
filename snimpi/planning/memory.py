"""About how much memory a rank needs to train a GCN on one part."""

from snimpi.graph.manifest import Contents

PROCESS_BYTES = 120 << 20  # Python, NumPy, SciPy, HDF5 and MPI
EDGE_BYTES = 20
SNI_COPIES = 3  # of the halo and boundary rows: the history that forecasts start from


def training_bytes(
    contents: Contents, part: int, *, layers: int = 3, hidden: int = 128, sni: bool = True
) -> int:
    rows = contents.part_rows[part]
    features = rows * contents.features * 4
    if contents.sparse_features:
        features = contents.part_feature_entries[part] * 16
    activations = rows * ((layers + 1) * hidden + contents.classes) * 4
    exchanged = (contents.part_halo_rows[part] + contents.part_sent_rows[part]) * hidden * 4
    halo = exchanged * (SNI_COPIES if sni else 1)
    return PROCESS_BYTES + features + activations + contents.part_edges[part] * EDGE_BYTES + halo
