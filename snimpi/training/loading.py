"""Gives each rank its part of the user's graph, for training, prediction and snimpi.torch."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from snimpi.errors import InputError
from snimpi.graph import Manifest, Part, ensure_partition, read_manifest, read_part, with_split
from snimpi.graph.store.manifest import Contents, is_partition
from snimpi.models.config import ModelConfig
from snimpi.tasks.links.edges import Owners
from snimpi.tasks.links.held_out import EdgeSplit, hold_out, read_edges
from snimpi.tasks.links.options import OF_A_PARTITION
from snimpi.training.options import SourceOptions, TrainOptions
from snimpi.transport.communicator import Communicator

log = logging.getLogger("snimpi")


def load_part(
    graph: Any,
    options: dict[str, Any],
    comm: Communicator,
    *,
    built_in_model: bool = True,
    relations: bool = False,
) -> tuple[Path, Contents, Part]:
    """Return the partition's folder, its manifest and this rank's part. `options` read a source.

    Rank 0 partitions the graph if it is not yet, however long that takes. All ranks check their
    files against one manifest, since the folder may be replaced meanwhile. A built-in model
    gets the edges' types only if it asks for `relations`.
    """
    folder = comm.on_root(lambda: ensure_partition(graph, comm.size, **options), patient=True)
    manifest = comm.on_root(lambda: read_manifest(folder))
    with comm.together():
        typed = relations or not built_in_model
        part = read_part(folder, comm.rank, comm.size, manifest, typed=typed)
        index, file = options.get("split_index"), options.get("split")
        manifest, part = with_split(folder, manifest, part, index=index, file=file)
    if built_in_model and part.features is None:
        part.features = np.zeros((len(part.node_ids), 0), np.float32)
    if built_in_model and comm.rank == 0:
        if manifest.edge_features:
            log.warning("note: the built-in models do not use `edge_attr`; snimpi.torch can.")
        if not relations and len(manifest.edge_type_names or ()) > 1:
            log.warning(
                "note: this model sums all edge types alike; --model rgcn tells them apart."
            )
    return folder, manifest, part


def load_links(
    graph: Any, options: TrainOptions, comm: Communicator
) -> tuple[Path, Contents, Part, EdgeSplit]:
    """Do what `load_part` does, and take the held-out edges out of the part."""
    reading = options.of(SourceOptions)
    seed, drop_unknown = reading["split_seed"] or 0, bool(reading["drop_unknown"])
    if comm.on_root(lambda: isinstance(graph, str | os.PathLike) and is_partition(Path(graph))):
        reading |= dict.fromkeys(OF_A_PARTITION)
    folder, manifest, part = load_part(graph, reading, comm, relations=True)
    owners, files = Owners(manifest, part, comm), (options.valid_edges, options.test_edges)
    given = {
        split: read_edges(file, folder, manifest, owners, drop_unknown)
        for split, file in zip(("valid", "test"), files, strict=True)
        if file
    }
    return folder, *hold_out(manifest, part, owners, given, seed)


def require_inputs(folder: Path, config: ModelConfig) -> None:
    if not config.widths[0]:
        raise InputError(
            f"{folder} has no node features, which a model needs.\n"
            "Give --embedding 64 to learn a row for each node, or give its source together with "
            "--nodes TABLE or --features FILE.npy."
        )


def require_labels(folder: Path, manifest: Manifest) -> None:
    if not manifest.classes:
        raise InputError(
            f"{folder} has no labels to train on.\n"
            "Partition it again from a source with labels, such as --nodes TABLE --label-column C, "
            "or give --task link to predict its edges."
        )
    if not manifest.train_nodes:
        raise InputError(
            f"{folder} has no labelled node in its training split.\n"
            "Give another --split or --split-index."
        )
