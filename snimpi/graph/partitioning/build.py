"""The pipeline from a source to a partition folder, which the ranks of a team share.

Each rank reads a slice of the source, holds a range of the rows, and writes some of the parts.
Edges and features pass between the ranks through scratch files, and are never whole in memory.
"""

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
from snimpi.graph.partitioning.nodes import Nodes
from snimpi.graph.partitioning.partitioners import (
    IMBALANCE,
    METHODS,
    Job,
    by_streaming,
    metis_fits,
    work,
)
from snimpi.graph.partitioning.slices import Slice, slice_of
from snimpi.graph.partitioning.typed_edges import TypedEdges, ends_of_types
from snimpi.graph.readers.formats.metis import read_assignment
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Source
from snimpi.graph.spool import Spool, team_bounds
from snimpi.graph.store.fingerprints import digest, split_facts
from snimpi.graph.store.manifest import Contents, write_manifest
from snimpi.graph.store.writing import PartWriter, writing_part
from snimpi.graph.targets import unpacked
from snimpi.graph.team import Team

log = logging.getLogger("snimpi")


class Build:
    def __init__(
        self,
        source: Source | None,
        parts: int,
        options: PartitionOptions,
        team: Team,
        scratch: Path,
    ) -> None:
        """Read and check all of rank 0's source, so that bad input fails before the long steps."""
        self.parts, self.options, self.team, self.scratch = parts, options, team, scratch
        given = slice_of(source, team)
        self.source = source = given.source
        self.directed = source.directed or (options.directed and not source.symmetric)
        if options.directed and source.symmetric:
            log.warning("%s stores undirected edges, so --directed changes nothing.", source.name)
        if not team.rank:
            self.nodes = Nodes(source, options)
        self._read_edges(given)
        self.features = None
        if source.features is not None and 0 not in source.features.shape[1:]:
            self.features = Features(given, options.fill_empty, team, scratch)
        self.digests = self._digests()
        self.method = team.on_root(self._method)

    def _read_edges(self, given: Slice) -> None:
        self.edges = edges = EdgeList(given, self.options.fill_empty, self.team, self.scratch)
        if self.options.weighted and edges.listed and not edges.weighted:
            raise InputError(f"{self.source.name} has no real edge weights. Drop --weighted.")
        bounds = team_bounds(self.team, edges.nodes, edges.ends(1))
        self.graph = self.symmetric = Adjacency(edges, bounds, self.scratch, mirror=True)
        if self.directed:
            self.graph = Adjacency(edges, bounds, self.scratch, mirror=False)
        self.typed = edges.typed or bool(edges.width)
        self.duplicates, self.reversed, self.edge_type_ends = self.graph.duplicates, 0, None
        if not self.typed:
            edges.discard()
        if edges.typed and not self.team.rank and self.nodes.types is not None:
            self.edge_type_ends = ends_of_types(edges, self.nodes.types)

    def _digests(self) -> list[str]:
        """Hash the edges and the features. A hash cannot be shared, so each has one rank."""
        team, features = self.team, self.features
        own = [] if team.rank else [digest(self.graph.all_blocks())]
        if features and team.rank == team.size - 1:
            own.append(digest(features.rows.all_blocks()))
            own += [digest([np.array(features.offsets)])] if features.offsets else []
        return [each for digests in team.gather(own) for each in digests]

    def _method(self) -> str:
        if self.nodes.before:
            return self.nodes.before.old.method
        if given := "assignment" if self.options.assignment else self.options.method:
            return given
        if self.parts == 1 or (self.team.size == 1 and metis_fits(self.symmetric)):
            return "metis"
        why = "works on one rank" if self.team.size > 1 else "would not fit in memory"
        log.info("METIS %s, so the method is streaming.", why)
        return "streaming"

    def _owners(self) -> NDArray[Any]:
        options, team, costs = self.options, self.team, work(1, self.graph.entries.astype(np.int64))
        job = Job(self.symmetric, self.graph, costs, self.parts, options.seed, self.scratch)
        if path := options.assignment:
            return job.on_root(lambda _: read_assignment(Path(path), self.source.nodes, self.parts))
        if self.parts == 1:
            return np.zeros(self.source.nodes, np.int32)
        if self.method != "streaming" or options.like:
            return job.on_root(lambda whole: self._balanced(whole, None))
        owners = by_streaming(job)
        loads = team.add_up(np.bincount(owners[self.graph.own], costs, self.parts).astype(float))
        if (
            team.on_root(lambda: self.source.node_type_counts)
            or loads.max() > IMBALANCE * loads.mean()
        ):
            return job.on_root(lambda whole: self._balanced(whole, owners))
        return owners

    def _balanced(self, job: Job, streamed: NDArray[Any] | None) -> NDArray[Any]:
        """Return the owners, with the work evened out where the method has not seen to that."""
        before, costs = self.nodes.before, job.costs
        if before:
            owners = with_new_nodes(job, before.owners)
        else:
            owners = (METHODS[self.method](job) if streamed is None else streamed).astype(np.int64)
        counts = self.source.node_type_counts if self.method != "random" else None
        for first, last in pairwise(accumulate(counts or (), initial=0)):
            # Slack for its heaviest node, or a type of a few hubs would be torn from their edges.
            even_out(job, owners, np.arange(first, last), costs[first:last].max(initial=0))
        if counts or before or streamed is not None:
            even_out(job, owners, np.arange(len(owners)), costs.min())
        return owners

    def _layout(self) -> Layout:
        owners = self._owners()
        if not self.team.rank and (before := self.nodes.before):
            targets = self.nodes.targets
            before.report(owners, targets.splits[:, self.nodes.split_index], targets.known)
        return lay_out(self.symmetric, owners, self.parts, self.scratch)

    def write(self, folder: Path) -> Contents | None:
        """Write this rank's parts. Rank 0 also writes the manifest, and returns it."""
        team, layout, nodes = self.team, self._layout(), Spool(self.scratch)
        identity = team.on_root(lambda: self._deal_nodes(layout, nodes))
        nodes.join(team)
        if self.typed:
            typed = TypedEdges(self.edges, layout, self.scratch, mirror=not self.directed)
        edges = layout.reordered(self.graph, self.scratch)
        if self.features:
            features = layout.reordered(self.features.rows, self.scratch)
        tally = Tally(layout.offsets)
        for part in team.share(self.parts):
            first, last = layout.offsets[part : part + 2]
            with writing_part(folder, part, identity, last - first) as writer:
                for name, values in nodes.drain(part):
                    if name == "node_names":
                        writer.append_names(values)
                    else:
                        writer.append(name, values)
                for block in tally.counted(_renumbered(edges.take(first, last), layout), part):
                    writer.append_csr("edges", block, index_type(self.source.nodes))
                if self.features:
                    blocks = features.take(first, last)
                    tally.feature_entries[part] = self._write_features(writer, blocks)
                for records in typed.take(first, last) if self.typed else ():
                    tally.typed_edges[part] += len(records)
                    for name in typed.fields:
                        writer.append(f"typed_edges/{name}", records[name])
        team.add_up(tally.counts.ravel())
        if self.typed:
            self.duplicates, self.reversed = map(team.total, (typed.duplicates, typed.reversed))
            if self.reversed and not (self.source.symmetric or self.source.node_type_counts):
                added = f"added {self.reversed:,} reverse edges of the same type and attributes"
                log.warning("%s: %s; --directed adds none.", self.source.name, added)
        isolated = team.total(np.count_nonzero(self.symmetric.entries == 0))
        if team.rank:
            return None
        write_manifest(folder, contents := self._contents(identity, tally, isolated))
        return contents

    def _deal_nodes(self, layout: Layout, spool: Spool) -> str:
        """Put each part's datasets of nodes on its pile, and return the partition's identity."""
        nodes, node_ids, edges = self.nodes, layout.node_ids(), self.edges
        for part, (first, last) in enumerate(pairwise(layout.offsets)):
            for dataset in nodes.datasets(node_ids[first:last]).items():
                spool.put(dataset, part)
        labels, label_names = nodes.targets.labels, nodes.targets.label_names
        self.digests.append(digest([] if labels is None else [labels]))
        self.splits = [
            split_facts(unpacked(bits), self.digests, label_names)
            for bits in nodes.targets.splits.T
        ]
        fingerprints = [each["fingerprint"] for each in self.splits]
        names = [] if nodes.names is None else nodes.names.tolist()
        placed = [digest([node_ids]), layout.offsets, *fingerprints, names]
        placed += [nodes.split_index] if nodes.split_index else []
        # Not in the fingerprint, to which a run is bound: the built-in models use neither.
        if self.typed:
            placed += [edges.digest.hexdigest(), edges.type_names or None, [*edges.types.seen]]
        if nodes.types is not None:
            placed += [digest([nodes.types]), nodes.type_names]
        return hashlib.sha256(json.dumps(placed).encode()).hexdigest()[:32]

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

    def _contents(self, identity: str, tally: Tally, isolated: int) -> Contents:
        targets, features, regression = self.nodes.targets, self.features, self.options.regression
        return Contents(
            parts=self.parts,
            nodes=self.source.nodes,
            edges=self.graph.total,
            directed=self.directed,
            weighted=self.graph.weighted,
            features=features.width if features else 0,
            feature_names=features.names if features else None,
            feature_entries=features.entries if features else 0,
            feature_offsets=(features.offsets or None) if features else None,
            edge_features=self.edges.width,
            edge_type_names=self.edges.type_names or None,
            node_type_names=self.nodes.type_names,
            node_type_counts=self.source.node_type_counts,
            node_type_columns=self.source.node_type_columns,
            edge_type_ends=self.edge_type_ends,
            reversed_edges=self.reversed,
            classes=len(targets.label_names),
            multilabel=targets.labels is not None and targets.labels.ndim == 2 and not regression,
            regression=regression,
            float64_targets=targets.labels is not None and targets.labels.dtype == np.float64,
            label_names=targets.label_names,
            **self.splits[self.nodes.split_index],
            splits=len(self.splits),
            split_index=self.nodes.split_index,
            stored_splits=self.splits,
            digests=self.digests,
            identity=identity,
            source=self.source.name,
            reading=self.options.reading(),
            method=self.method,
            sparse_features=bool(features and features.sparse),
            duplicates=self.duplicates,
            loops=self.edges.loops,
            isolated=isolated,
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
        moved = csr_array(
            (block.data, layout.positions.take(block.indices), block.indptr), block.shape
        )
        moved.sort_indices()
        yield moved
