"""Gets each rank its part of the user's graph."""

from pathlib import Path
from typing import Any

from snimpi.errors import InputError
from snimpi.graph import Manifest, Part, ensure_partition, read_manifest, read_part
from snimpi.transport.team import Team


def load_part(graph: Any, options: dict[str, Any], team: Team) -> tuple[Path, Manifest, Part]:
    """Rank 0 partitions the graph if it is not yet, however long that takes."""
    folder = team.on_root(lambda: ensure_partition(graph, team.size, **options), patient=True)
    with team.together():
        manifest = read_manifest(folder)
        if not manifest.features:
            raise InputError(
                f"{folder} has no node features, which a model needs.\n"
                "Partition it again with --features FILE.npy or --nodes TABLE."
            )
        part = read_part(folder, team.rank, team.size)
    return folder, manifest, part


def require_labels(folder: Path, manifest: Manifest) -> None:
    if not manifest.classes:
        raise InputError(
            f"{folder} has no labels to train on.\n"
            "Partition it again from a source with labels, such as --nodes TABLE --label-column C."
        )
    if not manifest.train_nodes:
        raise InputError(
            f"{folder} has no labelled node in its training split.\n"
            "Partition it again with another --split."
        )
