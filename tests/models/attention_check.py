"""A backend's attention beside a dense float64 version of its definition."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from snimpi.backends.attention import Sources, attention_of
from snimpi.backends.base import BF16
from tests.support.bf16 import narrowed, widened

# Heads × head width: one of each way in which a head fills, overlaps or outgrows its tile.
SHAPES = [(1, 1), (8, 2), (3, 5), (8, 8), (9, 16), (4, 32), (1, 47), (3, 60), (2, 130), (1, 300)]


@dataclass
class Problem:
    edges: np.ndarray  # targets × (own + halo) sources
    rows: np.ndarray
    scores: np.ndarray
    present: np.ndarray
    gradient: np.ndarray

    @classmethod
    def draw(cls, heads, head_width, own=20, halo=9, spread=1.0, absent=0.0):
        rng, count = np.random.default_rng([heads, head_width, own]), own + halo
        density = rng.choice([0, 0.1, 0.3, 1], (own, 1))
        edges = (rng.random((own, count)) < density) * rng.uniform(0.5, 2, (own, count))
        present = (np.arange(count) < own) | (rng.random(count) >= absent)
        rows, scores, gradient = (
            rng.standard_normal(shape).astype(np.float32)
            for shape in [
                (count, heads * head_width),
                (count, 2 * heads),
                (own, heads * head_width),
            ]
        )
        # Whole scores add up without rounding, however large they are.
        scores = scores if spread == 1 else np.round(scores * 4) * np.float32(spread)
        return cls(edges.astype(np.float32), rows, scores, present, gradient)


def defined(problem):
    """The result, then the gradients of the rows and of the scores."""
    (own, count), heads = problem.edges.shape, problem.scores.shape[1] // 2
    source, target = np.split(problem.scores.astype(np.float64).T, 2)
    rows, gradient = (
        each.reshape(len(each), heads, -1).swapaxes(0, 1).astype(np.float64)
        for each in (problem.rows, problem.gradient)
    )
    score = target[:, :own, None] + source[:, None, :]
    slope, edges = np.where(score > 0, 1, 0.2), problem.edges * problem.present
    logits = np.where(edges > 0, score * slope, -1e300)
    shares = edges * np.exp(logits - logits.max(2, keepdims=True))
    shares /= np.maximum(shares.sum(2, keepdims=True), 1e-300)
    pull = gradient @ rows.swapaxes(1, 2)
    by_edge = shares * slope * (pull - (shares * pull).sum(2, keepdims=True))
    by_target = np.pad(by_edge.sum(2), [(0, 0), (0, count - own)])
    return (
        (shares @ rows).swapaxes(0, 1).reshape(own, -1),
        (shares.swapaxes(1, 2) @ gradient).swapaxes(0, 1).reshape(count, -1),
        np.vstack([by_edge.sum(1), by_target]).T,
    )


def computed(backend, problem, own_type=np.float32):
    """The same from the backend, whose outputs and absent rows start as NaN.

    As in a layer, the halo is in float32 whatever the type of the own rows.
    """
    attention, own = attention_of(backend), len(problem.edges)

    def blank(*shape, dtype=np.float32):
        return backend.cast(backend.upload(np.full(shape, np.nan, np.float32)), dtype)

    def sources(run, present, dtype):
        edges, hidden = csr_array(problem.edges[:, run]), ~problem.present[run, None]
        rows, scores = (np.where(hidden, np.nan, x[run]) for x in (problem.rows, problem.scores))
        matrices = backend.sparse(edges), backend.sparse(edges.T.tocsr())
        rows = backend.cast(backend.upload(rows), dtype)
        return Sources(*matrices, rows, backend.upload(scores), present)

    mask = None if problem.present.all() else backend.upload(problem.present[own:].astype(np.uint8))
    near, far = sources(slice(own), None, own_type), sources(slice(own, None), mask, np.float32)
    gradient = backend.cast(backend.upload(problem.gradient), own_type)
    out, softmax = blank(*gradient.shape, dtype=own_type), blank(own, 4 * near.heads)
    of_rows = [blank(*each.rows.shape, dtype=each.rows.dtype) for each in (near, far)]
    score_gradient = blank(*problem.scores.shape)
    backend.clear(score_gradient[own:])
    attention.attend(near, softmax, out)
    attention.attend(far, softmax, out, add=True)
    attention.targets_backward(near, far, gradient, softmax, score_gradient[:own])
    attention.sources_backward(near, gradient, softmax, score_gradient[:own], of_rows[0])
    attention.sources_backward(far, gradient, softmax, score_gradient[own:], of_rows[1])
    out, *of_rows = (widened(backend.download(each)) for each in (out, *of_rows))
    return out, np.vstack(of_rows), backend.download(score_gradient)


def check(backend, problem):
    for ours, expected in zip(computed(backend, problem), defined(problem), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)


def check_bf16(backend, problem):
    """Sums are in float32, so only the rows that are written are rounded: `out` twice."""
    rows, gradient = (widened(narrowed(each)) for each in (problem.rows, problem.gradient))
    problem = replace(problem, rows=rows, gradient=gradient)
    (out, of_rows, of_scores), expected = computed(backend, problem, BF16), defined(problem)
    np.testing.assert_allclose(out, expected[0], rtol=0, atol=2**-7 * abs(rows).max())
    np.testing.assert_allclose(of_rows, expected[1], rtol=2**-8, atol=1e-4)
    np.testing.assert_allclose(of_scores, expected[2], rtol=1e-4, atol=1e-4)


def check_all(backend):
    for shape in SHAPES:
        check(backend, Problem.draw(*shape))
        if attention_of(backend).takes_bf16:
            check_bf16(backend, Problem.draw(*shape, halo=200, absent=0.1))
    check_extremes(backend, hub=300)


def check_extremes(backend, hub):
    """`hub` is the most edges into a row, which should span several batches."""
    check(backend, Problem.draw(2, 20, own=12, halo=hub, absent=0.3))
    check(backend, Problem.draw(2, 20, own=hub, halo=0))
    check(backend, Problem.draw(4, 16, absent=1))
    check(backend, Problem.draw(4, 16, spread=2**20))


if __name__ == "__main__":
    from snimpi.backends.cpu import CpuBackend

    check_all(CpuBackend())
