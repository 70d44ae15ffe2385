"""The pipeline from a source to a partition folder. Only per-node arrays are whole in memory."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse

from snimpi.errors import InputError
from snimpi.graph.limits import index_type
from snimpi.graph.partitioning.adjacency import Adjacency, EdgeList
from snimpi.graph.partitioning.balancing import even_out, with_new_nodes
from snimpi.graph.partitioning.features import Features, stored
from snimpi.graph.partitioning.layout import Layout, Tally, lay_out
from snimpi.graph.partitioning.partitioners import METHODS, Job, work
from snimpi.graph.partitioning.predecessor import Predecessor
from snimpi.graph.partitioning.typed_edges import TypedEdges, ends_of_types
from snimpi.graph.readers.formats.metis import read_assignment
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Source
from snimpi.graph.spool import Reordered, Spool
from snimpi.graph.store.fingerprints import digest, split_facts
from snimpi.graph.store.manifest import Contents, write_manifest
from snimpi.graph.store.writing import PartWriter, writing_part
from snimpi.graph.targets import targets_of, unpacked
from snimpi.graph.type_names import TypeNames

log = logging.getLogger("snimpi")


class Build:
    def __init__(self, source: Source, parts: int, options: PartitionOptions, scratch: Path):
        """Read and check all of the source, so that bad input fails before the long steps."""
        self.source, self.parts, self.options, self.scratch = source, parts, options, scratch
        self.directed = source.directed or (options.directed and not source.symmetric)
        if options.directed and source.symmetric:
            log.warning("%s stores undirected edges, so --directed changes nothing.", source.name)
        self.method = "assignment" if options.assignment else options.method or "metis"
        self.before = Predecessor(Path(options.like), source) if options.like else None
        self.method = self.before.old.method if self.before else self.method
        self.targets = targets_of(source, options, self.before.split if self.before else None)
        self.digests: list[str] = []
        self._read_edges()
        self._read_features()
        self._read_node_types()
        self.edge_type_ends = None
        if self.node_types is not None and self.edges.typed:
            self.edge_type_ends = ends_of_types(self.edges, self.node_types)
        labels, names = self.targets.labels, self.targets.label_names
        self.digests.append(digest([] if labels is None else [labels]))
        self.splits = [
            split_facts(unpacked(bits), self.digests, names) for bits in self.targets.splits.T
        ]
        self.split_index = options.split_index or 0

    def _read_edges(self) -> None:
        self.edges = edges = EdgeList(self.source, self.scratch, self.options.fill_empty)
        if self.options.weighted and edges.listed and not edges.weighted:
            raise InputError(f"{self.source.name} has no real edge weights. Drop --weighted.")
        self.graph = Adjacency(edges, self.scratch, mirror=not self.directed)
        self.symmetric = (
            Adjacency(edges, self.scratch, mirror=True) if self.directed else self.graph
        )
        self.typed = edges.typed or bool(edges.width)
        self.edge_type_names = edges.types.settled()[0] or None
        self.duplicates, self.reversed = self.graph.duplicates, 0
        if not self.typed:
            edges.spool.discard()
        self.digests.append(digest(self.graph.blocks()))

    def _read_features(self) -> None:
        self.features, self.feature_rows = None, Spool(self.scratch)
        self.row_entries = np.zeros(0, np.int64)
        if self.source.features is not None and 0 not in self.source.features.shape[1:]:
            self.features, counts = Features(self.source, self.options.fill_empty, self.scratch), []
            for block in self.feature_rows.keeping(self.features.blocks()):
                dense = np.full(block.shape[0], block.shape[1])
                counts.append(np.diff(block.indptr) if isinstance(block, csr_array) else dense)
            self.row_entries = np.concatenate(counts)
            self.digests.append(digest(self.feature_rows.read()))
            if self.features.offsets:
                self.digests.append(digest([np.array(self.features.offsets)]))

    def _read_node_types(self) -> None:
        self.node_types = self.node_type_names = None
        if self.source.node_types is not None:
            types = TypeNames(f"{self.source.name}: `node_type`", self.source.node_type_names)
            codes = types.codes(self.source.node_types)
            self.node_type_names, numbers = types.settled()
            self.node_types = numbers[codes]

    def _owners(self) -> NDArray[Any]:
        if self.options.assignment:
            return read_assignment(Path(self.options.assignment), self.source.nodes, self.parts)
        if self.parts == 1:
            return np.zeros(self.source.nodes, np.int64)
        costs = work(1, self.graph.degrees)
        job = Job(self.symmetric, self.graph, costs, self.parts, self.options.seed, self.scratch)
        if self.before:
            owners = with_new_nodes(job, self.before.owners)
        else:
            owners = METHODS[self.method](job).astype(np.int64)
        counts = self.source.node_type_counts if self.method != "random" else None
        for first, last in pairwise(accumulate(counts or (), initial=0)):
            # Slack for its heaviest node, or a type of a few hubs would be torn from their edges.
            even_out(job, owners, np.arange(first, last), costs[first:last].max(initial=0))
        if counts or self.before:
            even_out(job, owners, np.arange(len(owners)), costs.min())
        return owners

    def write(self, folder: Path) -> Contents:
        owners = self._owners()
        if self.before:
            self.before.report(owners, self.targets.splits[:, self.split_index], self.targets.known)
        layout = lay_out(self.symmetric, owners, self.parts, self.scratch)
        fingerprints = [each["fingerprint"] for each in self.splits]
        names = [] if self.source.node_names is None else self.source.node_names.tolist()
        placed = [digest([layout.node_ids]), layout.offsets, *fingerprints, names]
        placed += [self.split_index] if self.split_index else []
        # Not in the fingerprint, to which a run is bound: the built-in models use neither.
        if self.typed:
            placed += [
                self.edges.digest.hexdigest(),
                self.edge_type_names,
                [*self.edges.types.seen],
            ]
            typed = TypedEdges(self.edges, layout, self.scratch, mirror=not self.directed)
        if self.node_types is not None:
            placed += [digest([self.node_types]), self.node_type_names]
        identity = hashlib.sha256(json.dumps(placed).encode()).hexdigest()[:32]
        edges = self._reordered(self.graph.spool.drain(), layout, self.graph.degrees)
        if self.features:
            features = self._reordered(self.feature_rows.drain(), layout, self.row_entries)
        tally = Tally(layout.offsets)
        for part, (first, last) in enumerate(pairwise(layout.offsets)):
            with writing_part(folder, part, identity, last - first) as writer:
                self._write_nodes(writer, layout.node_ids[first:last])
                for block in tally.counted(_renumbered(edges.take(first, last), layout), part):
                    writer.append_csr("edges", block, index_type(self.source.nodes))
                if self.features:
                    blocks = features.take(first, last)
                    tally.feature_entries[part] = self._write_features(writer, blocks)
                for records in typed.take(first, last) if self.typed else ():
                    tally.typed_edges[part] += len(records)
                    for name in typed.fields:
                        writer.append(f"typed_edges/{name}", records[name])
        if self.typed:
            self.duplicates, self.reversed = typed.duplicates, typed.reversed
            if typed.reversed and not (self.source.symmetric or self.source.node_type_counts):
                added = f"added {typed.reversed:,} reverse edges of the same type and attributes"
                log.warning("%s: %s; --directed adds none.", self.source.name, added)
        contents = self._contents(identity, tally)
        write_manifest(folder, contents)
        return contents

    def _reordered(self, blocks: Iterable[Any], layout: Layout, entries: NDArray[Any]) -> Reordered:
        return Reordered(blocks, layout.positions, layout.bounds(entries), self.scratch)

    def _write_nodes(self, writer: PartWriter, node_ids: NDArray[np.int64]) -> None:
        writer.append("node_ids", node_ids)
        splits, labels = self.targets.splits[node_ids], self.targets.labels
        for name, mask in unpacked(splits[:, self.split_index]).items():
            writer.append(name, mask.view(np.uint8))
        if len(self.splits) > 1:
            writer.append("splits", splits)
        if labels is not None:
            writer.append("labels", labels[node_ids])
            if labels.ndim == 2:
                writer.append("labelled", self.targets.known[node_ids].view(np.uint8))
        if self.node_types is not None:
            writer.append("node_type", self.node_types[node_ids])
        if self.source.node_names is not None:
            writer.append_names(self.source.node_names[node_ids])

    def _write_features(self, writer: PartWriter, blocks: Iterable[Any]) -> int:
        assert self.features
        entries = 0
        for block in blocks:
            entries += int(np.count_nonzero(stored(block)))
            if self.features.sparse:
                writer.append_csr("features", csr_array(block), np.int32)
            else:
                writer.append("features", block.toarray() if issparse(block) else block)
        return entries

    def _contents(self, identity: str, tally: Tally) -> Contents:
        targets, features, regression = self.targets, self.features, self.options.regression
        return Contents(
            parts=self.parts,
            nodes=self.source.nodes,
            edges=int(self.graph.degrees.sum()),
            directed=self.directed,
            weighted=self.graph.weighted,
            features=features.width if features else 0,
            feature_names=features.names if features else None,
            feature_entries=features.entries if features else 0,
            feature_offsets=(features.offsets or None) if features else None,
            edge_features=self.edges.width,
            edge_type_names=self.edge_type_names,
            node_type_names=self.node_type_names,
            node_type_counts=self.source.node_type_counts,
            node_type_columns=self.source.node_type_columns,
            edge_type_ends=self.edge_type_ends,
            reversed_edges=self.reversed,
            classes=len(targets.label_names),
            multilabel=targets.labels is not None and targets.labels.ndim == 2 and not regression,
            regression=regression,
            float64_targets=targets.labels is not None and targets.labels.dtype == np.float64,
            label_names=targets.label_names,
            **self.splits[self.split_index],
            splits=len(self.splits),
            split_index=self.split_index,
            stored_splits=self.splits,
            digests=self.digests,
            identity=identity,
            source=self.source.name,
            reading=self.options.reading(),
            method=self.method,
            sparse_features=bool(features and features.sparse),
            duplicates=self.duplicates,
            loops=self.edges.loops,
            isolated=int(np.count_nonzero(self.symmetric.degrees == 0)),
            unlabelled=self.source.nodes - int(targets.known.sum()),
            part_rows=np.diff(tally.offsets).tolist(),
            part_edges=tally.edges.tolist(),
            part_feature_entries=tally.feature_entries.tolist(),
            part_cut_edges=tally.cut_edges.tolist(),
            part_halo_rows=tally.halo_rows.tolist(),
            part_sent_rows=tally.sent_rows.tolist(),
            part_typed_edges=tally.typed_edges.tolist() if self.typed else None,
        )


def _renumbered(blocks: Iterable[csr_array], layout: Layout) -> Iterator[csr_array]:
    for block in blocks:
        moved = csr_array((block.data, layout.positions[block.indices], block.indptr), block.shape)
        moved.sort_indices()
        yield moved
