"""What an epoch of `corrected` asks of the GPU, counted on the stand-in."""

from collections import Counter

import pytest

from tests.cuda.gpu import REAL, install
from tests.support.graphs import random_graph
from tests.support.launch import on_ranks
from tests.support.runs import PLAIN

pytestmark = pytest.mark.skipif(REAL, reason="only the stand-in counts")


def count_launches(folder):
    """For each policy, the launches of the epoch that has fewest: the monitor samples only some."""
    install()
    from cupy import RawKernel, _machine
    from cupy.cuda import cublas, runtime
    from mpi4py import MPI

    import snimpi
    from snimpi.halo.streams import Streams

    _machine.gpus[:] = [_machine.gpus[MPI.COMM_WORLD.rank]]
    epochs = [Counter()]

    def spy(owner, name, note):
        original = getattr(owner, name)
        setattr(owner, name, lambda *given: (note(given[0]), original(*given))[1])

    spy(RawKernel, "__call__", lambda kernel: epochs[-1].update([kernel._name]))
    spy(cublas, "gemmEx", lambda _: epochs[-1].update(["cuBLAS"]))
    spy(runtime, "memsetAsync", lambda _: epochs[-1].update(["memset"]))
    spy(Streams, "end_epoch", lambda _: epochs.append(Counter()))
    found = {}
    for halo in ("exact", "corrected"):
        settings = {"method": "random", "layers": 3, "hidden": 16, "epochs": 5, "eval_every": 99}
        settings |= PLAIN
        snimpi.train(random_graph(60), halo=halo, device="cuda", out=folder / halo, **settings)
        found[halo] = min(epochs[-4:-1], key=Counter.total)
    return found


def test_corrected_codes_an_epoch_in_few_launches(tmp_path):
    env = {"MPIR_CVAR_NUM_CLIQUES": "2"}
    for found in on_ranks(4, count_launches, tmp_path, env=env):
        exact, corrected = found["exact"], found["corrected"]
        assert corrected["encode"] == corrected["decode"] == 4  # two streams in each direction
        assert corrected["memset"] == 0
        # Each stream has a second halo to add; forward, the layer's rows are made from the origin.
        beside_coding = exact + Counter(spmm=4, activate=1, cuBLAS=1)
        assert (corrected - beside_coding).total() <= 2 * 9 + 2 * 6, corrected
        assert corrected.total() - corrected["cuBLAS"] <= 60, corrected
