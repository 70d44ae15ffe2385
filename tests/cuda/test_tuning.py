"""How the SpMM and attention share out their work, at the defaults and away from them."""

import numpy as np
import pytest
from scipy import sparse

from tests.backends.test_cpu_kernels import close, normal
from tests.cuda.gpu import REAL, install
from tests.models.attention_check import Problem, check

install()
from snimpi.backends.cuda.tasks import WINDOW, Tuning, divide  # noqa: E402


def test_tasks_cover_every_entry_once_and_a_blocks_tasks_are_alike():
    lengths = np.random.default_rng(0).lognormal(2, 1.5, 4 * WINDOW).astype(np.int64)
    starts = np.concatenate([[0], lengths.cumsum()])
    tasks, long_rows, first_piece = divide(starts + 2**33, lengths, 64)
    first, rows, taken = tasks[:, 0] - 2**33, tasks[:, 1] >> 32, tasks[:, 1] % 2**32
    entries = np.concatenate([np.arange(a, a + n) for a, n in zip(first, taken, strict=True)])
    assert (np.sort(entries) == np.arange(starts[-1])).all()
    assert (np.repeat(np.arange(len(lengths)), lengths)[entries] == np.repeat(rows, taken)).all()
    assert (rows[first_piece[:-1]] == long_rows).all()
    assert taken.max() <= 64 < lengths.max()
    assert set(rows) == set(range(len(lengths)))
    assert not taken[-(lengths == 0).sum() :].any()

    def busy_share(work):
        return work.sum() / (4 * np.maximum.reduceat(work, np.arange(0, len(work), 4)).sum())

    assert busy_share(lengths) < 0.5 < 0.9 < busy_share(taken)


OTHERS = [(64, 5, 8)] + [(256, 32, 2), (32, 1, 1), (1024, 100, 32)] * REAL


@pytest.mark.parametrize("setting", OTHERS, ids=str)
def test_another_tuning_gives_the_same_products_and_attention(cuda, setting):
    cuda.tuning = Tuning(*setting)
    dense = np.maximum(normal(0, 9, 40), 0) * np.float32(np.arange(9) > 0)[:, None]
    for width in (2, 16, 125):
        rows, out = normal(1, 40, width), cuda.upload(normal(2, 9, width))
        cuda.spmm(cuda.sparse(sparse.csr_array(dense)), cuda.upload(rows), out, add=True)
        close(cuda.download(out), dense @ rows.astype(float) + normal(2, 9, width))
    for shape in [(3, 5), (33, 4)]:
        check(cuda, Problem.draw(*shape, own=8, absent=0.3))


@pytest.mark.parametrize(
    "setting", [{"block": 48}, {"block": 2048}, {"piece": 0}, {"in_flight": 3}]
)
def test_a_tuning_that_would_give_wrong_sums_is_refused(setting):
    with pytest.raises(ValueError, match="needs a block"):
        Tuning(**setting)
