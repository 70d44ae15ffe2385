"""`--predictor doca`: snimpi-dpu on a BlueField, reached by Comch and DMA."""

import contextlib
import importlib
import re
import uuid
from types import ModuleType
from typing import TYPE_CHECKING

from snimpi.backends.base import Backend
from snimpi.errors import InputError
from snimpi.predictor.pipeline import Pipeline
from snimpi.predictor.remote import NodeWarning, RemoteSite
from snimpi.predictor.window import Window

if TYPE_CHECKING:  # importing it starts MPI
    from snimpi.transport.communicator import Communicator

PCI_ADDRESS = re.compile(r"([0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
CURE = "Start snimpi-dpu on the BlueField, and check with `snimpi doctor --predictor doca`."


def open_doca(
    addresses: str | None, timeout: float, backend: Backend, comm: "Communicator"
) -> Pipeline:
    warning = NodeWarning(comm.allgather(uuid.uuid4().hex)[0])
    with contextlib.ExitStack() as undo:
        with comm.together():
            address = address_of_rank(addresses, comm.node_rank, comm.node_size)
            binding = load_binding()
            site = RemoteSite(
                lambda: DocaLink(binding, address, timeout), warning, maps_windows=False
            )
            pipeline = Pipeline("doca", site, backend, cure=CURE)
            undo.callback(pipeline.close)
        undo.pop_all()
    return pipeline


def address_of_rank(addresses: str | None, node_rank: int, node_size: int) -> str | None:
    """Return the address of a rank's DPU. Neighbouring ranks share one, as they do a socket."""
    if addresses is None:
        return None
    listed = [address.strip().lower() for address in addresses.split(",")]
    if not all(map(PCI_ADDRESS.fullmatch, listed)):
        raise InputError(
            f"--dpu-address takes PCI addresses such as 3b:00.0,0000:d8:00.0, not {addresses!r}.\n"
            "`snimpi doctor` lists this node's."
        )
    return listed[node_rank * len(listed) // node_size]


def load_binding() -> ModuleType:
    try:
        return importlib.import_module("snimpi._core.doca")
    except ModuleNotFoundError:
        raise InputError(
            "This snimpi was built without DOCA.\n"
            "Install the DOCA SDK (2.9 or later) and build snimpi again, with DOCA_DIR set if it\n"
            "is not in /opt/mellanox/doca. Without a DPU, use --predictor daemon."
        ) from None
    except ImportError as error:
        raise InputError(
            f"DOCA's libraries do not load: {error}.\nAdd their folder to LD_LIBRARY_PATH."
        ) from None


class DocaLink:
    def __init__(self, binding: ModuleType, address: str | None, timeout: float) -> None:
        self._connection = binding.Connection(address, timeout)

    def call(self, message: bytes, window: Window | None = None) -> bytes:
        descriptor = self._connection.share(window.memory) if window else b""
        return bytes(self._connection.call(message + descriptor))

    def withdraw(self, window: Window) -> None:
        self._connection.unshare(window.memory)

    def close(self) -> None:
        self._connection.close()
