"""The base of all policies, what they are told, and what they hand back."""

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
    """The rows that stand for the halo in one epoch, valid until their policy starts again."""

    rows: Array | None  # None if no row is present
    present: Array | None = None  # a uint8 per row, if some are absent
    changed: bool = True  # False promises the very rows of the last epoch
    exact: bool = False  # whether they are this epoch's true rows


@dataclass(frozen=True)
class Epoch:
    """How an epoch went on this rank."""

    number: int
    loss: float | None  # None if the trainer does not tell
    computing_seconds: float
    waiting_seconds: float  # for the halo

    @classmethod
    def of(cls, number: int, loss: float | None, seconds: Mapping[str, float]) -> "Epoch":
        """From the stopwatch's seconds by activity."""
        computing = sum(seconds[name] for name in ("dense", "local_spmm", "halo_spmm", "policy"))
        return cls(number, loss, computing, seconds["halo_wait"])


@dataclass(frozen=True)
class Cost:
    """What a policy costs one stream in a mean epoch. The defaults are a plain exchange's."""

    sends: float = 1.0  # share of the epochs that send
    size: float = 1.0  # of a message then, against plain float32
    edges: float = 1.0  # share of the cut edges that are aggregated
    passes: float = 1.0  # over the boundary rows
    flops: float = 0.0  # per halo row
    kept: float = 0.0  # lasting copies of the halo
    forecast: float = 0.0  # share of the halo that the predictor delivers
    late: bool = False  # whether the message has a whole epoch to arrive


class Policy(Configurable, ABC):
    """Decides, for one stream, what is sent and what stands in for the rest."""

    exact_backward: ClassVar[bool] = False  # gradients go exactly unless the user chooses
    uses_predictor: ClassVar[bool] = False
    returns_gradients: ClassVar[bool] = False  # backward, it runs on the transposed forward route
    repeats_draw: ClassVar[bool] = False  # backward, it sends just the rows that it drew forward
    omits_rows: ClassVar[bool] = False  # some halo rows are absent in every epoch
    sends_late: ClassVar[bool] = False  # its exchanges are `late`
    spares_own_node: ClassVar[bool] = False  # by default, even if the job has only one node
    validation: ClassVar["type[Policy] | None"] = None  # for validations that only choose an epoch
    takes_bf16 = False  # under --precision bf16, its rows need not be widened first
    takes_origin = False  # it would rather send rows as they are before ReLU and weights

    def __init__(self, channel: Channel, settings: Settings) -> None:
        self.channel, self.backend = channel, channel.backend
        self.settings = settings

    @classmethod
    def check(cls, settings: Settings, flags: Mapping[str, str]) -> None:
        """Raise `InputError` for settings that do not go together; `flags` says what set each."""

    @classmethod
    def cost(cls, settings: Settings, width: int, role: Role) -> Cost:
        """For `snimpi plan`."""
        return Cost()

    @abstractmethod
    def start(self, rows: Array, epoch: int) -> None:
        """Begin an epoch's exchange. The own `rows` stay as they are until `finish`."""

    @abstractmethod
    def finish(self) -> Halo:
        """End it, once the local edges have been aggregated."""

    @classmethod
    def end_epoch(cls, policies: Sequence[Self], epoch: Epoch, comm: Communicator) -> None:
        """Called on every rank, once for all of its streams that have this policy."""

    @property
    def codes_validation(self) -> bool:
        """Whether the next validation should go by `validation`."""
        return self.validation is not None

    @property
    def noisy_rows(self) -> Array | None:
        """The boundary rows as peers have just used them, if the gradient must see their noise."""
        return None

    def send_more(self) -> bool:
        """Called on every rank if this stream seems to harm training. True if it now sends more."""
        return False

    def cure(self) -> str | None:
        """The flag that the warning should then name, if the policy has one of its own."""
        return None

    def findings(self) -> dict[str, Any]:
        """What it has chosen by itself, for the run's summary."""
        return {}

    def drain(self) -> None:
        """Wait for whatever is still in flight between two epochs."""

    def export_state(self) -> State:
        """What a drained policy needs to go on exactly as it would have."""
        return {}

    def load_state(self, state: State) -> None:
        """Take over an exported state, before the first `start`."""

    def restart(self) -> None:
        """Called in place of `load_state` if a run resumes with trained weights but no state."""
