"""How rows and gradients travel between the ranks' devices."""

from abc import ABC, abstractmethod
from typing import Protocol

from snimpi.backends.base import Array
from snimpi.transport.team import Messages


class Transfer(Protocol):
    def wait(self) -> None:
        """Afterwards, work on the device sees what was received and may overwrite what was sent."""


class Transport(ABC):
    name: str

    @abstractmethod
    def exchange(self, sends: Messages, receives: Messages, kind: str, tag: int) -> Transfer:
        """Start sending and receiving arrays of any type, whose lengths both ends know.

        A peer may be this rank itself. Empty arrays are skipped. Bytes are counted under `kind`.
        """

    @abstractmethod
    def allreduce(self, values: Array) -> None:
        """Replace flat float32 `values` by their sum over all ranks."""

    def close(self) -> None:  # noqa: B027
        """Free what the transport holds; not collective."""
