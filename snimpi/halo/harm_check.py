"""Watches whether a policy harms a run, by its streams' errors and by the loss."""

import logging
from collections.abc import Sequence

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.halo.policy import Epoch, State
from snimpi.halo.stream import Stream
from snimpi.transport.communicator import Communicator

READINGS = 6  # of an error monitor, that are judged together
HARMFUL_LAG = 0.2  # the error that rows have in common, against their spread
LOSS_WINDOW = 10  # epochs, whose median counts
SETTLED_FROM = 20  # before this epoch any run may swing
CODING_COST = 0.08  # of an epoch's computing; a shorter wait for the halo is not worth saving


def link_keeps_up(epoch: Epoch, comm: Communicator, *, uses_link: bool = True) -> bool:
    """Judged from an exact pass by the rank that waited least, since the others waited for it."""
    share = epoch.waiting_seconds / max(epoch.computing_seconds, 1e-9) if uses_link else None
    shares = [each for each in comm.allgather(share, "control") if each is not None]
    return min(shares, default=0) < CODING_COST


class HarmCheck:
    """Its state is the same on every rank. Nothing in it depends on the clock."""

    def __init__(
        self, streams: Sequence[Stream], comm: Communicator, policy: str, fallback: str
    ) -> None:
        """A warning names the `policy`, and offers `--halo fallback`."""
        self.warning = ""
        self._streams, self._comm, self._policy, self._fallback = streams, comm, policy, fallback
        self._readings: dict[str, HostArray] = {}  # by stream
        self._losses, self._lowest = np.zeros(0), np.inf

    def end_epoch(self, epoch: Epoch) -> None:
        """Ask the streams under suspicion to send more, and warn if none can."""
        lagging, climb = self._lagging(), self._climb(epoch)
        suspects = [each for each in self._streams if climb or each.role.name in lagging]
        if suspects and not [each for each in suspects if each.policy.send_more()]:
            self._warn(f"by epoch {epoch.number} {climb or min(lagging.values())}")

    def end_run(self, exact_loss: float) -> None:
        """Weights that have adapted to a wrong halo do worse on the true one."""
        if _far_above(exact_loss, recent := self._recent_loss()):
            self._warn(f"the loss is {exact_loss:.3g} on the true halo, and {recent:.3g} without")

    def _warn(self, symptom: str) -> None:
        if self.warning or self._policy == self._fallback:
            return
        own = [flag for stream in self._streams if (flag := stream.policy.cure())]
        cure = ", or ".join([*own[:1], f"--halo {self._fallback}"])
        self.warning = f"{self._policy} seems to harm this run: {symptom}. Try {cure}."
        if self._comm.rank == 0:
            logging.getLogger("snimpi").warning("warning: %s", self.warning)

    def _lagging(self) -> dict[str, str]:
        monitors = {each.role.name: each.monitor for each in self._streams if each.monitor}
        own = {
            name: sums for name, monitor in monitors.items() if (sums := monitor.read()) is not None
        }
        totals = np.sum(self._comm.allgather(list(own.values()), "control"), 0) if own else []
        lagging = {}
        for name, (common, spread) in zip(own, totals, strict=True):
            readings = np.append(self._readings.get(name, []), common / (spread or np.inf))
            self._readings[name] = readings = readings[-READINGS:]
            if len(readings) == READINGS and (square := np.median(readings)) > HARMFUL_LAG**2:
                lagging[name] = f"the rows of {name} lag by {square**0.5:.0%} of their spread"
                del self._readings[name]
        return lagging

    def _climb(self, epoch: Epoch) -> str | None:
        if epoch.loss is None or epoch.number < SETTLED_FROM:
            return None
        self._losses = np.append(self._losses, epoch.loss)[-LOSS_WINDOW:]
        lowest = self._lowest = min(self._lowest, recent := self._recent_loss())
        if not _far_above(recent, lowest):
            return None
        self._losses, self._lowest = self._losses[:0], np.inf
        return f"the loss has climbed from {lowest:.3g} to {recent:.3g}"

    def _recent_loss(self) -> float:
        return float(np.median(self._losses)) if len(self._losses) == LOSS_WINDOW else np.inf

    def export_state(self) -> State:
        warning = np.frombuffer(self.warning.encode(), np.uint8)
        return self._readings | {
            "losses": np.append(self._losses, self._lowest),
            "warning": warning,
        }

    def load_state(self, state: State) -> None:
        if state:  # snimpi.torch restores its streams one by one, without this
            self._readings = dict(state)
            self.warning = self._readings.pop("warning").tobytes().decode()
            losses = self._readings.pop("losses")
            self._losses, self._lowest = losses[:-1], float(losses[-1])


def _far_above(loss: float, other: float) -> bool:
    """By more than dropout and a run's usual swings explain."""
    return loss > 1.5 * other + 0.1
