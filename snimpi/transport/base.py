"""How rows and gradients travel between the ranks' devices."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Protocol

from snimpi.backends.base import Array
from snimpi.transport.communicator import Messages

if TYPE_CHECKING:
    from snimpi.backends.cuda.device import CudaDevice


class Transfer(Protocol):
    def wait(self) -> None:
        """Wait until the device can read what was received and overwrite what was sent."""


class Transport(ABC):
    name: str
    waits_on: "CudaDevice | None" = None  # the GPU, if it waits for transfers in the host's place

    @abstractmethod
    def exchange(
        self, sends: Messages, receives: Messages, kind: str, tag: int, *, late: bool = False
    ) -> Transfer:
        """Start sending and receiving arrays of any type, whose lengths both ends know.

        A peer may be this rank itself. Empty arrays are skipped. Bytes are counted under `kind`.
        A `late` transfer is not waited for soon, and so should not hold up those after it.
        """

    @abstractmethod
    def allreduce(self, values: Array) -> None:
        """Replace flat float32 `values` by their sum over all ranks."""

    def close(self) -> None:  # noqa: B027
        """Let all transfers end, and free what the transport holds. All ranks call it."""

    def abort(self) -> None:
        """Free what the transport holds after a failure, without waiting for peers."""
        self.close()
