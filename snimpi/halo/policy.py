"""The base of all policies, and what they hand back."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from snimpi.backends.base import Array, HostArray
from snimpi.errors import InputError
from snimpi.halo.channel import Channel

State = dict[str, HostArray]


@dataclass(frozen=True)
class Halo:
    """The rows that stand for the halo in one epoch, valid until the next stream starts."""

    rows: Array | None  # None if no row is present
    present: Array | None = None  # a uint8 per row, if some are absent
    changed: bool = True  # False promises the very rows of the last epoch
    exact: bool = False  # whether they are this epoch's true rows


class Policy(ABC):
    """Decides, for one stream, what is sent and what stands in for the rest."""

    defaults: ClassVar[Mapping[str, Any]] = {}  # the settings that it takes, such as `ratio`
    exact_backward: ClassVar[bool] = False  # whether gradients go exactly unless the user chooses
    uses_predictor: ClassVar[bool] = False
    returns_gradients: ClassVar[bool] = False  # backward, over the transposed forward route

    def __init__(self, channel: Channel, settings: Mapping[str, Any]) -> None:
        self.channel, self.backend = channel, channel.backend
        self.settings = settings

    @classmethod  # noqa: B027
    def check(cls, settings: Mapping[str, Any], flags: Mapping[str, str]) -> None:
        """Raise `InputError` for settings that have no meaning here; `flags` says what set each."""

    @abstractmethod
    def start(self, rows: Array, epoch: int) -> None:
        """Begin an epoch's exchange. The own `rows` stay as they are until `finish`."""

    @abstractmethod
    def finish(self) -> Halo:
        """End it, once the local edges have been aggregated."""

    def drain(self) -> None:  # noqa: B027
        """Wait for whatever is still in flight between two epochs."""

    def export_state(self) -> State:
        """What a drained policy needs to go on exactly as it would have."""
        return {}

    def load_state(self, state: State) -> None:  # noqa: B027
        """Take over an exported state, before the first `start`."""


def require_among(value: Any, allowed: Collection[Any], flag: str, policy: str) -> None:
    if value not in allowed:
        raise InputError(
            f"{flag} {value} means nothing to {policy}.\n"
            f"Give one of: {', '.join(map(str, allowed))}."
        )


def require_number(value: Any, flag: str, policy: str) -> None:
    if isinstance(value, str):
        raise InputError(f"{flag} {value} means nothing to {policy}.\nGive a number.")
