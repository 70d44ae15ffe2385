"""Chooses each rank's backend and the transport between them."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from snimpi.backends.base import Backend
from snimpi.backends.cpu import CpuBackend
from snimpi.backends.cpu.spilling import SpillingBackend
from snimpi.errors import InputError
from snimpi.options import Options, option
from snimpi.transport import gpus
from snimpi.transport.base import Transport
from snimpi.transport.communicator import DEFAULT_TIMEOUT, Communicator
from snimpi.transport.job import share_cores
from snimpi.transport.mpi import MpiTransport

if TYPE_CHECKING:
    from snimpi.backends.cuda import CudaBackend

log = logging.getLogger("snimpi")


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    device: str = option(
        "auto",
        "where the model runs; auto is cuda if every rank has a GPU",
        words=("auto", "cpu", "cuda"),
    )
    transport: str = option(
        "auto",
        "how rows travel; auto is nccl if each rank has a GPU of its own",
        words=("auto", "mpi", "nccl"),
    )
    cuda_aware: str = option(
        "auto",
        "whether MPI may be handed a GPU's memory; auto asks it",
        words=("auto", "yes", "no"),
    )
    tf32: bool = option(False, "let a GPU round the operands of dense products to TF32")
    threads: int | None = option(
        None, "threads per rank (default: its share of the cores)", least=1, most=4096
    )
    timeout: float = option(DEFAULT_TIMEOUT, "seconds to wait for a silent rank", above=0)


@contextmanager
def open_devices(
    options: DeviceOptions, comm: Communicator, *, callers_gpu: bool = False, spilling: bool = False
) -> Iterator[tuple[Backend, Transport]]:
    """Yield a backend and a transport. With `callers_gpu`, ranks keep the GPU they have."""
    cores = share_cores(comm)
    comm.threads = options.threads or cores
    with ExitStack() as cleanup:
        if found := _open_gpus(options, comm, cleanup, callers_gpu):
            cleanup.enter_context(threadpool_limits(comm.threads, "blas"))
            yield found[0], cleanup.enter_context(_ending(_between_gpus(options, comm, *found)))
            return
    _warn_if_nothing_overlaps(comm)
    with comm.together() if spilling else nullcontext():  # each node has its own TMPDIR
        backend = (SpillingBackend if spilling else CpuBackend)(comm.threads)
    backend.sharers = comm.node_size
    with backend.running():
        yield backend, MpiTransport(comm)


@contextmanager
def _ending(transport: Transport) -> Iterator[Transport]:
    """Close the transport at the end, or abort it if an exception is being handled."""
    callers = sys.exception()
    try:
        yield transport
    finally:
        if sys.exception() in (None, callers):
            transport.close()
        else:
            transport.abort()


def _warn_if_nothing_overlaps(comm: Communicator) -> None:
    if comm.size > 1 and comm.rank == 0 and not comm.progress.in_background:
        log.warning(
            "warning: MPI was started without MPI_THREAD_MULTIPLE, so rows do not travel while "
            "ranks compute.\nUse an MPI that offers it, and leave MPI4PY_RC_THREAD_LEVEL unset."
        )


def _open_gpus(
    options: DeviceOptions, comm: Communicator, cleanup: ExitStack, callers_gpu: bool
) -> tuple["CudaBackend", list[gpus.Gpu]] | None:
    """Return this rank's backend and every rank's GPU; None if the job is to run on CPUs."""
    needs = {"--device cuda": options.device == "cuda", "--tf32": options.tf32}
    needs["--transport nccl"] = options.transport == "nccl"
    demand = next((flag for flag, given in needs.items() if given), None)
    if options.device == "cpu":
        if demand:
            raise InputError(f"{demand} is for GPUs. Drop it, or drop --device cpu.")
        return None
    if not demand and not any(comm.allgather(gpus.has_driver())):
        return None
    own: gpus.Gpu | str
    chosen = gpus.chosen_gpu(comm) if callers_gpu else None
    try:
        backend, own = gpus.open_gpu(comm, options.tf32, cleanup, chosen)
    except gpus.UnusableError as error:
        own = f"rank {comm.rank} has no usable GPU: {error}"
    everyone = comm.allgather(own)
    problem = next((each for each in everyone if isinstance(each, str)), None)
    if not problem:
        return backend, [each for each in everyone if isinstance(each, gpus.Gpu)]
    if demand:
        raise InputError(f"{demand} needs GPUs, but {problem}, or train with --device cpu.")
    if comm.rank == 0:
        log.warning("warning: training on CPUs, since %s, or pass --device cpu.", problem)
    return None


def _between_gpus(
    options: DeviceOptions, comm: Communicator, backend: "CudaBackend", everyone: list[gpus.Gpu]
) -> Transport:
    addresses = [gpu.address for gpu in everyone]
    count, obstacle = len(set(addresses)), None
    backend.sharers = addresses.count(addresses[comm.rank])
    if count < comm.size:
        obstacle = f"{comm.size} ranks share {count} GPU(s)", "Start one rank per GPU"
    elif not all(gpu.has_nccl for gpu in everyone):
        obstacle = "CuPy cannot load NCCL", gpus.INSTALL
    if obstacle and options.transport == "nccl":
        raise InputError(
            f"--transport nccl cannot work: {obstacle[0]}.\n{obstacle[1]}, or use --transport mpi."
        )

    transport: Transport
    if options.transport == "nccl" or (options.transport == "auto" and not obstacle):
        from snimpi.transport.nccl import NcclTransport

        late = getattr(options, "sends_late", False)  # if they are a halo's options too
        transport, way = NcclTransport(comm, backend, late=late), "NCCL"
        if late and not transport.overlaps_late and comm.rank == 0:
            log.warning(
                "warning: the halo's late transfers will hold up the others. They need NCCL 2.26 "
                "or later, and NCCL_LAUNCH_ORDER_IMPLICIT=1 from its first use in a process."
            )
    else:
        from snimpi.transport.staged import StagedTransport

        asked = options.cuda_aware
        direct = gpus.mpi_is_cuda_aware() if asked == "auto" else asked == "yes"
        transport = StagedTransport(comm, backend, direct=direct)
        if not direct:
            _warn_if_nothing_overlaps(comm)
        way = "CUDA-aware MPI" if direct else "MPI through pinned memory"
        way += f", since {obstacle[0]}" if obstacle and options.transport == "auto" else ""
    if comm.rank == 0:
        log.info("Using %d × %s, with %s.", count, everyone[0].name, way)
    return transport
