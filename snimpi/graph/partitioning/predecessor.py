"""`--like`: the partition of an older graph, whose nodes keep their parts and their split."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.settings import EXCLUSIVE
from snimpi.graph.source import Source
from snimpi.graph.store.manifest import read_manifest
from snimpi.graph.store.reading import read_nodes, read_positions

log = logging.getLogger("snimpi")


def read_as_before(typed: dict[str, Any]) -> dict[str, Any]:
    """Return the typed settings, completed from the partition that `like` names."""
    old = read_manifest(typed["like"])
    typed = {name: value for name, value in typed.items() if value is not None}
    stored = {"directed": old.directed, "task": "regression" if old.regression else None}
    rivals = {name for pair in EXCLUSIVE if typed.keys() & pair for name in pair}
    stored |= {name: value for name, value in (old.reading or {}).items() if name not in rivals}
    return stored | typed


class Predecessor:
    """What the older partition says of each node of the new graph, matched by the user's ids."""

    def __init__(self, folder: Path, source: Source) -> None:
        self.folder, self.old = folder, read_manifest(folder)
        names, labelled, split = read_nodes(folder, self.old)
        ids = np.arange(source.nodes) if source.node_names is None else source.node_names
        if object in (ids.dtype, names.dtype):
            ids, names = (np.fromiter(map(str, each), object) for each in (ids, names))
        _, here, there = np.intersect1d(ids, names, assume_unique=True, return_indices=True)
        if not len(here):
            raise InputError(
                f"{source.name} shares no node with {folder}: its ids are like {ids[0]}, and those "
                f"were like {names[0]}.\nSpell the ids as before, or drop --like."
            )
        positions = read_positions(folder, self.old)[there]
        self.owners, self.split = np.full((2, source.nodes), -1)  # -1 for a new node
        self.owners[here] = np.searchsorted(np.cumsum(self.old.part_rows), positions, "right")
        self.split[here] = np.where(labelled[there], split[there].astype(int), -1)

    def report(self, owners: NDArray[Any], split: NDArray[np.uint8], known: NDArray[Any]) -> None:
        stayed = self.owners >= 0
        count, moved = int(stayed.sum()), int((owners != self.owners)[stayed].sum())
        cut = sum(self.old.part_cut_edges) / max(self.old.edges, 1)
        log.info(
            "Since %s (%s of edges cut): %s nodes are new and %s have gone; %s (%s) changed parts.",
            *(self.folder, f"{cut:.1%}", f"{len(owners) - count:,}"),
            *(f"{self.old.nodes - count:,}", f"{moved:,}", f"{moved / count:.1%}"),
        )
        if changed := np.count_nonzero((split != self.split) & (self.split >= 0) & known):
            log.warning("The source's own split puts %d old nodes in another set.", changed)
