"""The corrected forecast: both ends keep one forecast of each row, and a few bytes correct it.

Forward, the forecast tracks the rows with a small bias: unbiased noise grows with the rows, and
makes training enlarge them without end. Gradients get an unbiased estimate, since a bias adds up.
"""

from typing import ClassVar

import numpy as np

from snimpi.backends.base import BF16, Array
from snimpi.backends.codec import NOISE, STEPS, Code, Corrections
from snimpi.halo.channel import Channel, Role
from snimpi.halo.policies.corrected.common_move import CommonMove
from snimpi.halo.policies.corrected.slots import Slots
from snimpi.halo.policies.rounding import Rounded
from snimpi.halo.policy import Cost, Halo, Policy, Settings, State
from snimpi.options import option

GRADIENT_GAIN = 0.25  # a forecast that took whole corrections would take in their noise with them
SLIVER = 4  # columns; gradients this narrow are cheap, and no sum averages out their noise


class _Validating(Rounded):
    def __init__(self, channel: Channel, settings: Settings) -> None:
        super().__init__(channel, {"bits": 8 if channel.role.last else 4})


class Corrected(Policy):
    defaults: ClassVar[Settings] = {
        "ratio": option(
            0.33, "budget, as a share of the rows", above=0, most=1, per_direction=True
        ),
        "bits": option(1, "bits per value sent", among=STEPS, per_direction=True),
    }
    validation = _Validating
    takes_bf16 = takes_origin = takes_any_route = saves_every_byte = True

    @classmethod
    def cost(cls, settings: Settings, width: int, role: Role) -> Cost:
        code = _code(width, settings["bits"], role)
        size = _share(settings["ratio"], width, role) * code.record_bytes + 1 / 8 + code.tracking
        return Cost(size=size / (4 * width), passes=2, kept=1)

    def __init__(self, channel: Channel, settings: Settings) -> None:
        super().__init__(channel, settings)
        self._weights = self.backend.upload(channel.boundary_weights())
        self._owners_forecast = self.backend.zeros((channel.outgoing.rows, channel.width), BF16)
        self._forecast = self.backend.zeros((channel.incoming.rows, channel.width), BF16)
        self._found: Corrections | None = None  # corrections not yet added to the forecast
        self._seeding = False
        self.spend(settings["ratio"], settings["bits"])

    def spend(self, ratio: float, bits: int) -> None:
        """Set the size of the messages. Both ends must do so between the same two epochs."""
        channel, share = self.channel, _share(ratio, self.channel.width, self.channel.role)
        self._code = _code(channel.width, bits, channel.role)
        self._out, self._in = (
            Slots(self.backend, rows, share, self._code, channel.rank, sending=sending)
            for rows, sending in [(channel.outgoing, True), (channel.incoming, False)]
        )
        self._common = CommonMove(channel, self._out, self._in) if self._code.tracking else None

    def start(self, rows: Array, epoch: int) -> None:
        channel, codec, out, empty = self.channel, self.channel.codec, self._out, self.backend.empty
        forecast, code = self._owners_forecast, self._code
        self.drain()
        if self._seeding:
            self._exchange = channel.exchange(channel.boundary(rows, forecast), self._forecast)
            return
        self._key = key = channel.random_key("corrected", channel.role.name, epoch)
        picked, index = channel.boundary_in_place(rows)
        scores, chosen = empty(len(index)), empty(out.count, np.int32)
        sent, received = (empty(each.message.rows, np.uint8) for each in (out, self._in))
        if self._common:
            self._common.send(rows, forecast, key, sent, (picked, index, self._weights, scores))
        else:
            codec.score(picked, index, forecast, self._weights, scores)
        codec.choose(scores, out.layout, code, key, sent, chosen)
        codec.encode(picked, index, forecast, chosen, out.layout, code, key, sent)
        self._exchange = channel.exchange(sent, received, out.message, self._in.message)

    def finish(self) -> Halo:
        received, rows, slots, code = self._exchange.wait(), self._forecast, self._in, self._code
        if self._seeding:
            self._seeding = False
            return Halo(rows)
        if self._common:
            self._common.receive(received, rows, self._key)
        shape = slots.count, code.width
        renewed = None if code.use == code.gain else self.backend.empty(shape, BF16)
        self._found = Corrections(self.backend.empty(slots.count, np.int32), renewed)
        self.channel.codec.decode(received, slots.layout, code, self._key, rows, self._found)
        return Halo(rows)

    @property
    def noisy_rows(self) -> Array | None:
        return self._owners_forecast if _attends_to_logits(self.channel.role) else None

    def cure(self) -> str | None:
        prefix = "--backward-" if self.channel.role.backward else "--"
        return f"{prefix}ratio 1" if self.settings["ratio"] < 1 else None

    def drain(self) -> None:
        found, self._found = self._found, None
        if found and found.renewed is not None:  # only now has the layer finished with the rows
            self.backend.scatter(found.renewed, found.chosen, self._forecast)

    def export_state(self) -> State:
        return {
            "owner": self.backend.download(self._owners_forecast),
            "receiver": self.backend.download(self._forecast),
        }

    def load_state(self, state: State) -> None:
        """Earlier releases stored float32, which both ends round alike."""
        self.backend.convert(self.backend.upload(state["owner"]), self._owners_forecast)
        self.backend.convert(self.backend.upload(state["receiver"]), self._forecast)

    def restart(self) -> None:
        """A forecast of zero is far from trained rows, so begin by sending them whole."""
        self._seeding = True


def _share(ratio: float, width: int, role: Role) -> float:
    """Return the share of a stream's rows to correct, which is larger where errors harm more."""
    if _attends_to_logits(role):
        return max(ratio, 1 / 3) if role.backward else 1
    # A gradient that attention returns is for one row, so no sum over edges averages its noise.
    hidden, gradient = (0.6, 0.4) if role.linear else (1 / 3, 2 / 3)
    forward, backward = 2.0 if role.last else hidden, gradient if width > SLIVER else 1.0
    weight = backward if role.backward else forward
    return min(1, max(weight, ratio) * ratio)


def _code(width: int, bits: int, role: Role) -> Code:
    if role.backward:
        return Code(width, bits, GRADIENT_GAIN)
    if _attends_to_logits(role):
        bits = min(2 * bits, max(STEPS))
    # This share of a correction leaves the least error. Noise in the padding is dropped anyway.
    shrunk = 1 / (1 + NOISE[bits] * width / Code(width, bits, 0).padded)
    # Where rows are only summed, noise averages out and lag does not. A softmax amplifies noise.
    return Code(width, bits, shrunk, 1 if role.linear else shrunk, tracking=True)


def _attends_to_logits(role: Role) -> bool:
    """In a last attention layer, a softmax amplifies the errors of rows that dropout made noisy."""
    return role.last and not role.linear
