"""Decides whether a policy harms a run. It then asks the policy to send more, or warns.

The evidence is a probe: the trainer repeats an epoch's forward pass with the true halo, and
measures how far the predictions differ. Lagging rows and a climbing loss are cheap to watch, but
may have other causes, so they only call for a probe where the trainer offers one.
"""

import logging
from collections.abc import Sequence

import numpy as np

from snimpi.backends.base import HostArray
from snimpi.halo.policy import Epoch, State
from snimpi.halo.stream import Stream
from snimpi.transport.communicator import Communicator

# Rare, since each costs an exact forward pass. None is an exchange at the default --interval.
PROBE_EPOCHS = frozenset(37 * 4**power for power in range(10))
PROBES = 3  # in successive epochs, whose mean is judged
HARMFUL_DISAGREEMENT = 0.06  # docs/policies.md has the runs that it lies between
EARLY_EPOCHS, EARLY_ALLOWANCE = 100, 2  # rows move fast at first, so healthy runs differ more
RECOVERY_EPOCHS = 10  # from sending more to the next probe
DOUBT_EPOCHS = 30  # from probes on both sides of the limit to the next
READINGS = 6  # of an error monitor, whose median is judged
HARMFUL_LAG = 0.2  # the error that rows have in common, against their spread
LOSS_WINDOW = 10  # epochs, whose median loss is judged
SETTLED_FROM = 20  # before this epoch any run's loss may swing
CODING_COST = 0.08  # of an epoch's computing; a shorter wait for the halo is not worth saving


def link_keeps_up(epoch: Epoch, comm: Communicator, *, uses_link: bool = True) -> bool:
    """Judge an exact pass by the rank that waited least, since the others also waited for it."""
    share = epoch.waiting_seconds / max(epoch.computing_seconds, 1e-9) if uses_link else None
    shares = [each for each in comm.allgather(share, "control") if each is not None]
    return min(shares, default=0) < CODING_COST


class HarmCheck:
    """The check's state is the same on every rank, and nothing in it depends on the clock."""

    def __init__(
        self, streams: Sequence[Stream], comm: Communicator, policy: str, fallback: str
    ) -> None:
        """A warning names the `policy`, and offers `--halo fallback`."""
        self.warning = ""
        self.quiet = False  # keeps the warning for the summary, where harm may have another cause
        self.can_probe = False  # set by a trainer that calls `probe_due` and `take_probe`
        self._streams, self._comm, self._policy, self._fallback = streams, comm, policy, fallback
        self._readings: dict[str, HostArray] = {}  # by stream
        self._losses, self._lowest = np.zeros(0), np.inf
        self._extra_probe = -1  # the epoch
        self._disagreements: list[float] = []

    def probe_due(self, epoch: int) -> bool:
        due = epoch in PROBE_EPOCHS or epoch == self._extra_probe
        return due and self.can_probe and not self.warning

    def take_probe(self, epoch: int, disagreement: float, *, learning: bool) -> None:
        """Judge a probe. A model that is not `learning` with the true halo may fail under any."""
        limit = HARMFUL_DISAGREEMENT * (EARLY_ALLOWANCE if epoch < EARLY_EPOCHS else 1)
        if epoch != self._extra_probe and not disagreement > limit:
            return
        self._disagreements.append(disagreement)
        if len(self._disagreements) < PROBES:
            self._extra_probe = epoch + 1
            return
        found, self._disagreements = self._disagreements, []
        if not (mean := np.mean(found)) > limit:
            self._extra_probe = epoch + DOUBT_EPOCHS if max(found) > limit else -1
            return
        if _send_more(self._streams):
            self._extra_probe = epoch + RECOVERY_EPOCHS
        else:
            symptom = f"its predictions differ from those on the true halo by {mean:.0%}"
            self._warn(f"at epoch {epoch} {symptom}", aloud=learning)

    def end_epoch(self, epoch: Epoch) -> None:
        """Ask the streams under suspicion to send more. If none can, call for a probe, or warn."""
        lagging, climb = self._lagging(), self._climb(epoch)
        suspects = [each for each in self._streams if climb or each.role.name in lagging]
        if not suspects or _send_more(suspects):
            return
        if not self.can_probe:
            self._warn(f"by epoch {epoch.number} {climb or min(lagging.values())}")
        else:
            self._extra_probe = epoch.number + 1

    def _warn(self, symptom: str, *, aloud: bool = True) -> None:
        if self.warning or self._policy == self._fallback:
            return
        own = [flag for stream in self._streams if (flag := stream.policy.cure())]
        cure = ", or ".join([*own[:1], f"--halo {self._fallback}"])
        self.warning = f"{self._policy} seems to harm this run: {symptom}. Try {cure}."
        if self._comm.rank == 0 and aloud and not self.quiet:
            logging.getLogger("snimpi").warning("warning: %s", self.warning)

    def _lagging(self) -> dict[str, str]:
        """Return a description of each stream whose rows lag, by its name."""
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
        """Describe the loss if it has risen by more than dropout and the usual swings explain."""
        if epoch.loss is None or epoch.number < SETTLED_FROM:
            return None
        self._losses = np.append(self._losses, epoch.loss)[-LOSS_WINDOW:]
        if len(self._losses) < LOSS_WINDOW:
            return None
        lowest = self._lowest = min(self._lowest, recent := float(np.median(self._losses)))
        if not recent > 1.5 * lowest + 0.1:
            return None
        self._losses, self._lowest = self._losses[:0], np.inf
        return f"the loss has climbed from {lowest:.3g} to {recent:.3g} (a high rate can do so too)"

    def export_state(self) -> State:
        return self._readings | {
            "losses": np.append(self._losses, self._lowest),
            "probes": np.array([self._extra_probe, *self._disagreements], np.float64),
            "warning": np.frombuffer(self.warning.encode(), np.uint8),
        }

    def load_state(self, state: State) -> None:
        if state:  # snimpi.torch restores its streams one by one, without this
            self._readings = dict(state)
            self.warning = self._readings.pop("warning").tobytes().decode()
            losses = self._readings.pop("losses")
            self._losses, self._lowest = losses[:-1], float(losses[-1])
            extra, *self._disagreements = map(float, self._readings.pop("probes", [-1]))
            self._extra_probe = int(extra)


def _send_more(streams: Sequence[Stream]) -> bool:
    """Ask every stream, and return whether any now sends more."""
    return sum(stream.policy.send_more() for stream in streams) > 0
