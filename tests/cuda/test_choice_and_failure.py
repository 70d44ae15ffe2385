"""Which GPU and transport a job gets, what an epoch costs the host, and how a job fails."""

import logging
import logging.handlers
import sys
import time
from contextlib import ExitStack, chdir
from unittest import mock

import numpy as np
import pytest

import snimpi
from tests.cuda.gpu import REAL, install_with_driver
from tests.support.graphs import random_graph
from tests.support.launch import finish, on_ranks, start
from tests.support.runs import read_run

pytestmark = pytest.mark.skipif(REAL, reason="these tests change the stand-in's node")
SETTINGS = {"method": "random", "hidden": 16, "halo": "exact", "epochs": 3, "eval_every": 100}
SNI = {"halo": "sni", "warmup": 4, "interval": 3}


def cases(rank):
    """For each, what is changed on the node, and the options."""
    gpus = "cupy._machine.gpus"
    return {
        "own": ({}, {}),
        "bound": ({gpus: [f"only {rank}"]}, {}),
        "shared": ({gpus: ["one"]}, {}),
        "shared nccl": ({gpus: ["one"]}, {"transport": "nccl"}),
        "no nccl": ({"cupy.cuda.nccl.available": False}, {}),
        "half": ({gpus: ["one"][rank:]}, {}),
        "half cuda": ({gpus: ["one"][rank:]}, {"device": "cuda"}),
        "aware": (
            {"cupy._machine.cuda_aware_mpi": True},
            {"transport": "mpi", "cuda_aware": "yes"},
        ),
        "tf32": ({}, {"tf32": True}),
        "cpu tf32": ({}, {"tf32": True, "device": "cpu"}),
        "cpu predictor": ({}, SNI | {"device": "cpu", "predictor": "device"}),
        "full": ({"cupy._machine.capacity": 2000}, {}),
        "short": ({}, {"epochs": 4}),
        "short corrected": ({}, {"halo": "corrected", "epochs": 4}),
        "long corrected": ({}, {"halo": "corrected", "epochs": 6}),
    }


def train_cases(folder):
    install_with_driver()
    from cupy import _machine
    from mpi4py import MPI

    notes, results = logging.handlers.BufferingHandler(100), {}
    logging.getLogger("snimpi").addHandler(notes)
    logging.getLogger("snimpi").setLevel(logging.INFO)
    for name, (changes, options) in cases(MPI.COMM_WORLD.rank).items():
        notes.flush()
        _machine.counts.clear()
        with ExitStack() as stack, chdir(folder):
            for target, value in changes.items():
                stack.enter_context(mock.patch(target, value))
            try:
                summary = snimpi.train(random_graph(60), out=name, **SETTINGS | options)
                result = {key: summary[key] for key in ("device", "transport")}
            except (snimpi.InputError, snimpi.RunError) as error:
                result = {"error": error}
        said = "\n".join(record.getMessage() for record in notes.buffer)
        results[name] = result | {"said": said, "counts": _machine.counts.copy()}
    return results


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def ranks(folder):
    return on_ranks(2, train_cases, folder)


@pytest.mark.parametrize(
    ("case", "device", "transport", "note"),
    [
        ("own", "cuda", "nccl", "Using 2 × stand-in, with NCCL."),
        ("bound", "cuda", "nccl", "Using 2 × stand-in, with NCCL."),
        ("shared", "cuda", "mpi", "MPI through pinned memory, since 2 ranks share 1 GPU(s)."),
        ("no nccl", "cuda", "mpi", "since CuPy cannot load NCCL."),
        ("half", "cpu", "mpi", "training on CPUs, since rank 1 has no usable GPU: cudaErrorNoDev"),
        ("aware", "cuda", "mpi", "with CUDA-aware MPI."),
    ],
)
def test_auto_says_what_it_chose(ranks, folder, case, device, transport, note):
    assert {(rank[case]["device"], rank[case]["transport"]) for rank in ranks} == {
        (device, transport)
    }
    assert note in ranks[0][case]["said"]
    np.testing.assert_allclose(
        read_run(folder / case).losses, read_run(folder / "half").losses, 1e-4
    )


@pytest.mark.parametrize(
    ("case", "kind", "words"),
    [
        ("shared nccl", snimpi.InputError, "2 ranks share 1 GPU(s).\nStart one rank per GPU"),
        ("half cuda", snimpi.InputError, "--device cuda needs GPUs, but rank 1 has no usable GPU"),
        ("cpu tf32", snimpi.InputError, "--tf32 is for GPUs"),
        ("cpu predictor", snimpi.InputError, "--predictor device needs the model on a GPU"),
        ("full", snimpi.RunError, "is out of memory: this rank holds"),
    ],
)
def test_every_rank_raises_what_cannot_work(ranks, case, kind, words):
    for rank in ranks:
        assert isinstance(rank[case]["error"], kind)
        assert words in str(rank[case]["error"])


def test_tf32_is_opt_in(ranks):
    assert ranks[0]["tf32"]["counts"]["tf32 products"] > 0
    assert ranks[0]["own"]["counts"]["tf32 products"] == 0


def test_an_epoch_allocates_nothing(ranks):
    for short, long in [("own", "short"), ("short corrected", "long corrected")]:
        more = ranks[0][long]["counts"] - ranks[0][short]["counts"]
        assert more["kernels"] > 0 == more["allocations"]


def fail_on_rank_1(how):
    install_with_driver()
    from cupy import _machine
    from cupy.cuda import nccl
    from mpi4py import MPI

    from snimpi.transport.nccl import NcclTransport

    def hang(transport, values):
        if how == "broken link":
            nccl._async_error = "NCCL_ERROR_REMOTE_ERROR: remote process exited"
        if MPI.COMM_WORLD.rank == 1:
            time.sleep(200)
        transport._comm.timeout = 1 if how == "silent" else 200
        allreduce(transport, values)

    allreduce, NcclTransport.allreduce = NcclTransport.allreduce, hang
    if how == "full" and MPI.COMM_WORLD.rank == 1:
        _machine.capacity = 2000
    if how == "no communicator" and MPI.COMM_WORLD.rank == 1:
        nccl.NcclCommunicator = lambda *_: time.sleep(200)
    if how == "no connection":
        nccl._unreachable.add(1 - MPI.COMM_WORLD.rank)
    if how.startswith("no "):
        joining = NcclTransport.__init__

        def impatient(transport, comm, *others, **options):
            comm.timeout = 1
            joining(transport, comm, *others, **options)
            comm.timeout = 200

        def connecting(transport, *arguments, **late):
            transport._comm.timeout = 1
            return exchange(transport, *arguments, **late)

        exchange, NcclTransport.exchange = NcclTransport.exchange, connecting
        NcclTransport.__init__ = impatient if how == "no communicator" else joining
    snimpi.train(random_graph(60), **SETTINGS)


ENDINGS = {
    "full": "error: GPU 1 is out of memory",
    "silent": "No answer from rank 1.",
    "broken link": "error: NCCL failed: NCCL_ERROR_REMOTE_ERROR",
    "no communicator": "s for NCCL's set-up.",
    "no connection": "s for NCCL's set-up.",
}


@pytest.mark.parametrize("how", ENDINGS)
def test_one_ranks_failure_ends_the_job_with_one_message(how, tmp_path):
    done = finish(start(["-m", __name__, how], ranks=2, cwd=tmp_path), timeout=150)
    assert done.returncode != 0
    assert done.stderr.count(ENDINGS[how]) == 1, done.stderr
    assert "Traceback" not in done.stderr


if __name__ == "__main__":
    fail_on_rank_1(sys.argv[1])
