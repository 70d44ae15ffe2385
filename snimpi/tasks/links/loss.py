"""The loss of training edges against drawn negatives, and its gradient."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from snimpi._core.pairs import tickets
from snimpi._core.sampling import shuffled
from snimpi.backends.base import Array, Backend, HostArray, Sparse
from snimpi.backends.random import random_key
from snimpi.halo.directory import Request, swap_rows
from snimpi.sampling.order import NodeOrder
from snimpi.sampling.sampler import distinct, renumbered
from snimpi.tasks.base import Examples
from snimpi.tasks.links.edges import Links, Owners
from snimpi.tasks.links.scorer import Scorer
from snimpi.tasks.totals import total
from snimpi.transport.communicator import Communicator

LARGEST_POOL = 2**16  # nodes of a type that a step's negatives come from; every rank fetches them
MOST_HANDS = 1024  # each costs a few calls
SCORES_PER_THREAD = 2**20


@dataclass(frozen=True)
class _Group:
    """A step's queries for one type of target. Targets are numbered as they are fetched."""

    queries: HostArray  # by the model's output rows
    ids: HostArray  # the same on any partition
    targets: csr_array
    pool: HostArray
    key: int

    def dealt(self, negatives: int) -> tuple["_Group", list[int]]:
        """Shuffle the pool, cut it into hands of so many negatives, and let each query draw one.

        Return the queries and the pool hand after hand, and the bounds of each hand's queries.
        """
        size = min(negatives, len(self.pool))
        count = len(self.pool) // size
        pool = self.pool[shuffled(0, count * size, len(self.pool), self.key)]
        hands = (tickets(self.ids, self.ids, self.key) * count).astype(int)
        order = np.argsort(hands, kind="stable")
        group = _Group(self.queries[order], self.ids[order], self.targets[order], pool, self.key)
        return group, np.searchsorted(hands[order], range(count + 1)).tolist()


@dataclass(frozen=True, kw_only=True)
class PairExamples(Examples):
    request: Request  # for the targets and the pools, which asks for the model's output rows
    groups: list[_Group]
    edges: int  # over all ranks


class PairLoss:
    """Many queries share a *hand* of negatives, so those are scored by dense products."""

    def __init__(
        self, owners: Owners, links: list[Links], kind: str, negatives: int, seed: int
    ) -> None:
        self._owners, self._kind, self._negatives, self._seed = owners, kind, negatives, seed
        in_use = total([len(each.queries) for each in links], owners.comm, "setup")
        self._links = {int(each): links[each] for each in np.flatnonzero(in_use)}  # by target type
        self._orders = {
            each: NodeOrder(owners.types == each, owners.ids, owners.nodes, owners.comm)
            for each in self._links
        }
        self._whole: PairExamples | None = None  # kept if only its keys change from step to step

    def examples(
        self, step: int, comm: Communicator, batch: Examples, kind: str = "halo"
    ) -> PairExamples:
        """Draw a step's pools for the edges of the batch's nodes. It touches no device."""
        keys = [random_key(self._seed, "negatives", step, each) for each in self._links]
        size = min(max(batch.nodes or LARGEST_POOL, self._negatives), LARGEST_POOL)
        size = min(size, MOST_HANDS * self._negatives)
        drawn = self._whole if batch.rows is None else None
        drawn = drawn or self._draw(batch, size, keys, comm)
        if batch.rows is None and all(order.count <= size for order in self._orders.values()):
            self._whole = drawn
        groups = [replace(group, key=key) for group, key in zip(drawn.groups, keys, strict=True)]
        return replace(drawn, groups=groups, request=replace(drawn.request, kind=kind))

    def _draw(
        self, batch: Examples, size: int, keys: list[int], comm: Communicator
    ) -> PairExamples:
        owners, relations = self._owners, self._owners.relations
        links, rows = list(self._links.values()), batch.rows
        if rows is not None:
            wanted = np.add.outer(rows * np.int64(relations), range(relations)).ravel()
            links = [each.where(each.find(wanted)[1]) for each in links]
        orders = zip(self._orders.values(), keys, strict=True)
        pools = [self._pool(order, size, key, comm) for order, key in orders]
        positions = distinct(np.concatenate([*pools, *(each.targets.indices for each in links)]))
        request = Request.for_rows(positions, owners.offsets, comm, "control")
        if rows is not None:
            rows = distinct(np.concatenate([rows, request.asked])).astype(np.int32)
            request = replace(request, asked=np.searchsorted(rows, request.asked))
        groups = []
        for each, pool, key in zip(links, pools, keys, strict=True):
            nodes, relation = np.divmod(each.queries, relations)
            places = nodes if rows is None else np.searchsorted(rows, nodes)
            queries, ids = (at * relations + relation for at in (places, owners.ids[nodes]))
            pool = np.searchsorted(positions, pool).astype(np.int32)
            columns = np.searchsorted(positions, each.targets.indices)
            groups.append(
                _Group(queries, ids, renumbered(each.targets, columns, len(positions)), pool, key)
            )
        edges = int(total([sum(each.targets.nnz for each in links)], comm, "control")[0])
        return PairExamples(rows, batch.nodes, request=request, groups=groups, edges=edges)

    def _pool(self, order: NodeOrder, size: int, key: int, comm: Communicator) -> HostArray:
        """Return the positions of so many drawn nodes, or of all, in the order of their ids."""
        rows = order.rows(0, min(size, order.count), key)
        own = np.stack([self._owners.ids[rows], np.int64(self._owners.first) + rows])
        ids, positions = np.hstack(comm.allgather(own, "control"))
        return np.asarray(positions[np.argsort(ids)])

    def __call__(self, scorer: Scorer, examples: PairExamples, vector_gradient: Array) -> float:
        """Return this rank's share of the loss, and overwrite the scorer's rows with its gradient.

        The relations' gradient, if they have vectors, is added to `vector_gradient`.
        """
        backend, request, loss = scorer.backend, examples.request, 0.0
        targets = scorer.fetched(request)
        backend.clear(gradient := backend.empty(scorer.rows.shape))
        backend.clear(target_gradient := backend.empty(targets.shape))
        for group in filter(lambda group: len(group.queries), examples.groups):
            dealt, bounds = group.dealt(self._negatives)
            queries, drawn = scorer.query_rows(dealt.queries), scorer.gathered(targets, dealt.pool)
            backend.score_pairs(pairs := backend.sparse(dealt.targets), queries, targets)
            own, query_gradient, drawn_gradient = self._against_negatives(
                backend, pairs, queries, drawn, bounds, 1 / examples.edges
            )
            loss += own
            dealt.targets.data = backend.download(pairs.values)  # the slopes, for the transpose
            turned = backend.sparse(dealt.targets.T.tocsr())
            backend.spmm(turned, queries, target_gradient, add=True)
            backend.spmm(pairs, targets, query_gradient, add=True)
            scorer.add_at(drawn_gradient, dealt.pool, target_gradient)
            scorer.add_gradient(dealt.queries, query_gradient, gradient, vector_gradient)
        ends = request.incoming, request.outgoing
        returned = swap_rows(scorer.streams, *ends, request.kind, target_gradient)
        scorer.add_at(returned, request.asked, gradient)
        backend.copy(gradient, scorer.rows)
        return loss

    def _against_negatives(
        self,
        backend: Backend,
        pairs: Sparse,
        queries: Array,
        drawn: Array,
        bounds: list[int],
        scale: float,
    ) -> tuple[float, Array, Array]:
        """Return the loss, and what the negatives add to the gradients of `queries` and `drawn`.

        The edges' scores in `pairs` become their slopes.
        """
        size = len(drawn) // (len(bounds) - 1)
        height = max(1, SCORES_PER_THREAD * self._owners.comm.threads // size)
        losses, query_gradient = backend.empty(len(queries)), backend.empty(queries.shape)
        backend.clear(drawn_gradient := backend.empty(drawn.shape))
        for hand, (first, last) in enumerate(pairwise(bounds)):
            rows, sums = (each[hand * size : (hand + 1) * size] for each in (drawn, drawn_gradient))
            for start in range(first, last, height):
                span = slice(start, stop := min(start + height, last))
                scores, share = backend.empty((stop - start, size)), backend.empty(rows.shape)
                backend.matmul(queries[span], rows, scores, transpose=True)
                edges = pairs.starts[start : stop + 1], pairs.values
                backend.pair_loss(*edges, scores, self._kind, scale, losses[span])
                backend.matmul(scores, rows, query_gradient[span])
                backend.transposed_matmul(scores, queries[span], share)
                backend.combine(1, sums, 1, share, sums)
        return scale * backend.download(losses).sum(dtype=float), query_gradient, drawn_gradient
