"""Ranks all candidates for each query: to score held-out edges, and to recommend."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from snimpi._core.pairs import keep_best
from snimpi.backends.base import HostArray
from snimpi.tasks.links.edges import Links, Owners
from snimpi.tasks.links.scorer import Scorer
from snimpi.tasks.totals import total

TIE = 1e-6  # of a score; two kernels round the same product this far apart


def ranking_scores(
    scorer: Scorer, held_out: Sequence[Links], known: Sequence[Sequence[Links]], cutoff: int
) -> dict[str, float]:
    """Return every metric of the held-out edges, or none if no rank has such an edge.

    Recall and NDCG are means over the queries, and the others over the edges.
    """
    sums, comm = np.zeros(7), scorer.owners.comm
    for kind, (links, *others) in enumerate(zip(held_out, *known, strict=True)):
        if total([len(links.queries)], comm)[0]:
            sums += _sums(scorer, links, others, scorer.owners.types == kind, cutoff)
    queries, recall, ndcg, edges, hits, mrr, auc = total(sums, comm).tolist()
    if not edges:
        return {}
    by_query = {f"recall@{cutoff}": recall / queries, f"ndcg@{cutoff}": ndcg / queries}
    return by_query | {f"hits@{cutoff}": hits / edges, "mrr": mrr / edges, "roc_auc": auc / edges}


def _sums(
    scorer: Scorer, links: Links, known: Sequence[Links], candidates: HostArray, cutoff: int
) -> list[float]:
    scores, sizes = scorer.scores(links), np.diff(links.targets.indptr)
    queries = np.repeat(np.arange(len(sizes)), sizes)
    falling = scores.data[np.lexsort([-scores.data, queries])]
    hidden = _hidden(scorer.owners, links.queries, [links, *known], candidates)
    above = _rivals_above(scorer, links, falling, candidates, hidden)
    rivals = total([candidates.sum()], scorer.owners.comm) - np.diff(hidden.indptr)
    siblings_above = np.arange(len(queries)) - scores.indptr[queries]
    listed = above + siblings_above + 1 <= cutoff
    ideal = np.bincount(queries, (siblings_above < cutoff) / np.log2(siblings_above + 2))
    return [
        len(sizes),
        np.sum(listed / sizes[queries]),
        np.sum(listed / np.log2(above + siblings_above + 2) / ideal[queries]),
        len(queries),
        int(np.sum(above + 1 <= cutoff)),
        np.sum(1 / (above + 1)),
        np.sum(1 - above / np.maximum(1, rivals[queries])),
    ]


def _rivals_above(
    scorer: Scorer, links: Links, scores: HostArray, candidates: HostArray, hidden: csr_array
) -> HostArray:
    """Count for each edge the candidates that outscore it and are not hidden. A tie counts half."""
    backend, starts = scorer.backend, links.targets.indptr
    margins = TIE * abs(scores)
    bounds = backend.upload(np.stack([scores - margins, scores + margins], 1))
    halves = backend.zeros(len(scores), np.int64)
    for span, _, tile in scorer.tiles(links.queries, candidates, hidden):
        ends = starts[span.start : span.stop + 1]
        rows = backend.upload(np.repeat(np.arange(len(tile), dtype=np.int32), np.diff(ends)))
        backend.count_above(tile, rows, bounds[ends[0] : ends[-1]], halves[ends[0] : ends[-1]])
    return backend.download(halves) / 2


def best_targets(
    scorer: Scorer, queries: HostArray, known: Sequence[Links], candidates: HostArray, count: int
) -> tuple[HostArray, HostArray]:
    """Return each query's best positions and their scores, which run out as minus infinity."""
    shape = len(queries), min(count, scorer.owners.nodes)
    best, targets = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int64)
    hidden = _hidden(scorer.owners, queries, known, candidates)
    for span, positions, tile in scorer.tiles(queries, candidates, hidden):
        keep_best(scorer.backend.download(tile), positions, best[span], targets[span])
    return targets, best


def _hidden(
    owners: Owners, queries: HostArray, known: Sequence[Links], candidates: HostArray
) -> csr_array:
    """Return the candidates that each query passes over: its known targets, and its own node."""
    own = queries[candidates[queries // owners.relations]]
    selves = Links.of(own, owners.first + own // owners.relations, owners.nodes)
    return sum((each.targets_of(queries) for each in known), selves.targets_of(queries))
