"""Chooses each rank's backend and the transport between them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from snimpi.backends.base import Backend
from snimpi.backends.cpu import CpuBackend
from snimpi.options import Options, option
from snimpi.transport.base import Transport
from snimpi.transport.job import share_cores
from snimpi.transport.mpi import MpiTransport
from snimpi.transport.team import DEFAULT_TIMEOUT, Team


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    device: str = option("auto", "where the model runs", words=("auto", "cpu"))
    transport: str = option("auto", "how rows travel", words=("auto", "mpi"))
    threads: int | None = option(
        None, "threads per rank (default: its share of the cores)", least=1, most=4096
    )
    timeout: float = option(DEFAULT_TIMEOUT, "seconds to wait for a silent rank", above=0)


@contextmanager
def open_devices(options: DeviceOptions, team: Team) -> Iterator[tuple[Backend, Transport]]:
    cores = share_cores(team)
    backend = CpuBackend(options.threads or cores)
    with backend.running():
        yield backend, MpiTransport(team)
