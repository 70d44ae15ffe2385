"""What a source says of each node, besides its features. Only rank 0 holds it."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.graph.partitioning.predecessor import Predecessor
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Source
from snimpi.graph.targets import targets_of, unpacked
from snimpi.graph.type_names import TypeNames


class Nodes:
    def __init__(self, source: Source, options: PartitionOptions) -> None:
        """Check the labels, splits and types. The source gives up its labels and splits."""
        self.before = Predecessor(Path(options.like), source) if options.like else None
        self.targets = targets_of(source, options, self.before.split if self.before else None)
        source.splits = []
        self.names, self.split_index = source.node_names, options.split_index or 0
        self.types = self.type_names = None
        if source.node_types is not None:
            types = TypeNames(f"{source.name}: `node_type`", source.node_type_names)
            codes = types.codes(source.node_types)
            self.type_names, numbers = types.settled()
            self.types = numbers[codes]

    def datasets(self, node_ids: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        """Return what a part's file holds of these nodes."""
        splits, labels = self.targets.splits[node_ids], self.targets.labels
        found: dict[str, NDArray[Any]] = {"node_ids": node_ids}
        for name, mask in unpacked(splits[:, self.split_index]).items():
            found[name] = mask.view(np.uint8)
        if splits.shape[1] > 1:
            found["splits"] = splits
        if labels is not None:
            found["labels"] = labels[node_ids]
            if labels.ndim == 2:
                found["labelled"] = self.targets.known[node_ids].view(np.uint8)
        if self.types is not None:
            found["node_type"] = self.types[node_ids]
        if self.names is not None:
            found["node_names"] = self.names[node_ids]
        return found
