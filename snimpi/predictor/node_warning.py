"""A warning that a node prints once, whichever of its ranks have cause to give it."""

import errno
import logging
import socket
import uuid
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # importing it starts MPI
    from snimpi.transport.communicator import Communicator


class NodeWarning:
    """Ranks lose a daemon at different times and off their MPI thread, so they cannot confer.

    Instead, the first to take a name in the node's table of abstract sockets speaks for all.
    """

    def __init__(self, comm: "Communicator") -> None:
        self._name = "\0snimpi-" + comm.allgather(uuid.uuid4().hex)[0]
        self._claim: socket.socket | None = None

    def give(self, text: str) -> None:
        try:
            self._claim = socket.socket(socket.AF_UNIX)
            self._claim.bind(self._name)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return
        logging.getLogger("snimpi").warning("%s", text)

    def close(self) -> None:
        if self._claim:
            self._claim.close()
