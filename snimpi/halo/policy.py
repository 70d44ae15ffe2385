"""The base class of all policies, and the values that a policy receives and returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from snimpi.backends.base import Array, HostArray
from snimpi.halo.channel import Channel, Role
from snimpi.options import Configurable
from snimpi.transport.communicator import Communicator

State = dict[str, HostArray]
Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Halo:
    """The rows that stand in for the halo in one epoch, valid until the policy's next `start`."""

    rows: Array | None  # None if no row is present
    present: Array | None = None  # a uint8 per row, if some are absent
    changed: bool = True  # False promises that the rows are the same as in the last epoch
    exact: bool = False  # whether these are this epoch's true rows


@dataclass(frozen=True)
class Epoch:
    """An epoch's loss, and this rank's times."""

    number: int
    loss: float | None  # None if the trainer does not tell
    computing_seconds: float
    waiting_seconds: float  # for the halo

    @classmethod
    def of(cls, number: int, loss: float | None, seconds: Mapping[str, float]) -> "Epoch":
        """Make an `Epoch` from the stopwatch's seconds by activity."""
        computing = sum(seconds[name] for name in ("dense", "local_spmm", "halo_spmm", "policy"))
        return cls(number, loss, computing, seconds["halo_wait"])


@dataclass(frozen=True)
class Cost:
    """What a policy costs one stream in a mean epoch. The defaults are a plain exchange's."""

    sends: float = 1.0  # share of the epochs that send
    size: float = 1.0  # a message's size, as a share of plain float32
    edges: float = 1.0  # share of the cut edges that are aggregated
    passes: float = 1.0  # how often the boundary rows are read
    flops: float = 0.0  # per halo row
    kept: float = 0.0  # lasting copies of the halo
    forecast: float = 0.0  # share of the halo that the predictor delivers
    late: bool = False  # whether the message has a whole epoch to arrive


class Policy(Configurable, ABC):
    """Decides which of one stream's rows are sent, and what stands in for the rest."""

    exact_backward: ClassVar[bool] = False  # gradients go exactly unless the user chooses
    uses_predictor: ClassVar[bool] = False
    returns_gradients: ClassVar[bool] = False  # gradients go back along the forward messages
    repeats_draw: ClassVar[bool] = False  # only the rows drawn forward get gradients
    omits_rows: ClassVar[bool] = False  # some halo rows are absent in every epoch
    sends_late: ClassVar[bool] = False  # exchanges end in a later epoch
    spares_own_node: ClassVar[bool] = False  # peers on one node are exact, even in a one-node job
    takes_any_route: ClassVar[bool] = False  # `auto` may cache rows and move edges under it
    saves_every_byte: ClassVar[bool] = False  # `auto` does so even where the link is fast
    validation: ClassVar["type[Policy] | None"] = None  # for validations that only choose an epoch
    takes_bf16 = False  # `start` accepts bf16 rows, so they need not be widened first
    takes_origin = False  # `start` prefers pre-activations: rows before the ReLU and the weights

    def __init__(self, channel: Channel, settings: Settings) -> None:
        self.channel, self.backend = channel, channel.backend
        self.settings = settings

    @classmethod
    def check(cls, settings: Settings, flags: Mapping[str, str]) -> None:
        """Raise `InputError` for settings that conflict. `flags` has each setting's flag."""

    @classmethod
    def cost(cls, settings: Settings, width: int, role: Role) -> Cost:
        """Return the cost from which `snimpi plan` projects an epoch."""
        return Cost()

    @abstractmethod
    def start(self, rows: Array, epoch: int) -> None:
        """Begin an epoch's exchange. The own `rows` stay unchanged until `finish`."""

    @abstractmethod
    def finish(self) -> Halo:
        """End the exchange and return the halo. The local edges have been aggregated meanwhile."""

    @classmethod
    def end_epoch(cls, policies: Sequence[Self], epoch: Epoch, comm: Communicator) -> None:
        """Every rank calls this after an epoch, once, with all its instances of the policy."""

    @property
    def codes_validation(self) -> bool:
        """Whether the next validation should use the policy `validation`, and not exact rows."""
        return self.validation is not None

    @property
    def noisy_rows(self) -> Array | None:
        """The boundary rows as peers last used them, if the gradient must allow for their noise."""
        return None

    def kept_bytes(self) -> float:
        """Return the size of the lasting copies that this stream has, or may come to have."""
        channel = self.channel
        copies = self.cost(self.settings, channel.width, channel.role).kept
        return 4 * copies * channel.width * max(channel.incoming.rows, channel.outgoing.rows)

    @classmethod
    def keep_less(cls, policies: Sequence[Self], comm: Communicator) -> None:
        """Every rank calls this with all its instances, if their copies would not fit."""

    def send_more(self) -> bool:
        """Return True if the stream now sends more. Every rank asks when harm is suspected."""
        return False

    def cure(self) -> str | None:
        """Return a flag that would lessen the policy's harm, for the warning to name."""
        return None

    def findings(self) -> dict[str, Any]:
        """Return the choices that the policy made by itself, for the run's summary."""
        return {}

    def drain(self) -> None:
        """Wait for whatever is still in flight between two epochs."""

    def export_state(self) -> State:
        """Return what the drained policy needs in order to resume bit for bit."""
        return {}

    def load_state(self, state: State) -> None:
        """Take over an exported state, before the first `start`."""

    def restart(self) -> None:
        """Prepare for a run that resumes with trained weights, but has no state to load."""
