"""Scores pairs of nodes from the model's output rows, which stay with their owners."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.base import Array, HostArray
from snimpi.halo.directory import Request, swap_rows
from snimpi.halo.route import gathering
from snimpi.halo.streams import Streams
from snimpi.models.config import ModelConfig
from snimpi.tasks.links.edges import Links, Owners

RELATIONS = "relations"  # the name of DistMult's weight, which has a row for each edge type
CANDIDATES_AT_ONCE, QUERIES_PER_THREAD = 4096, 512


def relation_weights(config: ModelConfig) -> dict[str, HostArray]:
    """Return DistMult's first weights, under which it is the dot product. One relation has none."""
    shape = len(config.types.edges), config.widths[-1]
    return {RELATIONS: np.ones(shape, np.float32)} if shape[0] > 1 else {}


class Scorer:
    """A score is the dot product of a target's row and a query's: its node's × its relation's."""

    def __init__(self, owners: Owners, streams: Streams, rows: Array, vectors: Array) -> None:
        """`vectors` are the relations', or None."""
        self.owners, self.streams, self.backend = owners, streams, streams.backend
        self.rows, self.vectors = rows, vectors

    def gathered(self, rows: Array, index: HostArray) -> Array:
        out = self.backend.empty((len(index), rows.shape[1]))
        self.backend.gather(rows, self.backend.upload(index.astype(np.int32)), out)
        return out

    def add_at(self, rows: Array, index: HostArray, out: Array) -> None:
        """Add each row to the row of `out` that `index` names, which may have repeats."""
        sums = self.backend.sparse(gathering(index, len(out)).T.tocsr())
        self.backend.spmm(sums, rows, out, add=True)

    def query_rows(self, queries: HostArray) -> Array:
        nodes, relations = np.divmod(queries, self.owners.relations)
        out = self.gathered(self.rows, nodes)
        if self.vectors is not None:
            self.backend.multiply(out, self.gathered(self.vectors, relations), out)
        return out

    def add_gradient(
        self, queries: HostArray, gradient: Array, rows: Array, vectors: Array
    ) -> None:
        """Add to the gradients of the `rows` and `vectors` what follows from that of queries."""
        nodes, relations = np.divmod(queries, self.owners.relations)
        if self.vectors is not None:
            self.backend.multiply(products := self.gathered(self.rows, nodes), gradient, products)
            self.add_at(products, relations, vectors)
            self.backend.multiply(gradient, self.gathered(self.vectors, relations), gradient)
        self.add_at(gradient, nodes, rows)

    def fetched(self, request: Request) -> Array:
        """Return the rows that were requested, which must be in the order of their positions."""
        sent = self.gathered(self.rows, request.asked)
        return swap_rows(self.streams, request.outgoing, request.incoming, request.kind, sent)

    def _rows_at(self, positions: HostArray) -> Array:
        offsets, comm = self.owners.offsets, self.owners.comm
        return self.fetched(Request.for_rows(positions, offsets, comm, "evaluation"))

    def scores(self, links: Links) -> csr_array:
        """Return the links' matrix with each edge's score. All ranks call this."""
        positions, columns = np.unique(links.targets.indices, return_inverse=True)
        entries = np.empty(len(columns), np.float32), columns, links.targets.indptr
        pairs = self.backend.sparse(csr_array(entries, (len(links.queries), len(positions))))
        self.backend.score_pairs(pairs, self.query_rows(links.queries), self._rows_at(positions))
        entries = self.backend.download(pairs.values), links.targets.indices, links.targets.indptr
        return csr_array(entries, links.targets.shape)

    def tiles(
        self, queries: HostArray, candidates: HostArray, hidden: csr_array
    ) -> Iterator[tuple[slice, HostArray, Array]]:
        """Score the queries against every rank's `candidates`, which mark own rows.

        Yield some queries, some candidates' positions, and their scores, which are minus infinity
        where `hidden` has an entry. All ranks run through all their tiles.
        """
        backend, comm, rows = self.backend, self.owners.comm, self.query_rows(queries)
        own, height = self.owners.first + np.flatnonzero(candidates), QUERIES_PER_THREAD
        blocks = -(-sum(comm.allgather(len(own), "evaluation")) // CANDIDATES_AT_ONCE)
        height *= comm.threads
        for offered in np.array_split(own, blocks) if blocks else []:
            positions = np.concatenate(comm.allgather(offered, "evaluation"))
            block, unwanted = self._rows_at(positions), hidden[:, positions]
            for start in range(0, len(queries), height):
                span = slice(start, start + height)
                scores = backend.empty((len(queries[span]), len(positions)))
                backend.matmul(rows[span], block, scores, transpose=True)
                cells = np.ravel_multi_index(unwanted[span].nonzero(), scores.shape)
                lowest = backend.upload(np.full((len(cells), 1), -np.inf, np.float32))
                backend.scatter(lowest, backend.upload(cells.astype("i4")), scores.reshape(-1, 1))
                yield span, positions, scores
