"""Opens a model's streams, each with the policy that the user chose, and looks after them all."""

from snimpi.backends.base import HostArray
from snimpi.halo.channel import Channel, Site
from snimpi.halo.options import Choice, HaloOptions
from snimpi.halo.plan import Operator
from snimpi.halo.policies.exact import Exact
from snimpi.halo.policies.sni import PROBE_EPOCHS, Sni
from snimpi.halo.policy import State
from snimpi.halo.ratio import choose_ratio
from snimpi.halo.route import Route
from snimpi.halo.stream import Stream


class Streams:
    """Every method that opens a stream must be called by all ranks, in the same order."""

    def __init__(self, site: Site, options: HaloOptions) -> None:
        self.site = site
        self.training: list[Stream] = []
        self.forward, self.backward = options.choices()
        self._probed_seconds: list[float] = []

    def pair(
        self, operator: Operator, width: int, layer: int, wanted: HostArray | None = None
    ) -> tuple[Stream, Stream]:
        """A linear layer's forward and backward streams, for the result rows `wanted` or all."""
        if wanted is not None:
            operator = operator.only_rows(wanted)
        return (
            self.open(operator.forward, width, layer),
            self.open(operator.backward, width, layer, backward=True),
        )

    def nonlinear_pair(self, route: Route, width: int, layer: int) -> tuple[Stream, Stream]:
        """For a layer that needs the halo's rows themselves, by `start` and `finish`.

        The backward stream aggregates the halo rows' gradients into their owners' rows.
        """
        forward = self.open(route, width, layer)
        return forward, self.open(route.returning(), width, layer, backward=True)

    def open(
        self, route: Route, width: int, layer: int, *, backward: bool = False, label: str = ""
    ) -> Stream:
        """A training stream. `label` tells apart several of one layer and direction."""
        choice: Choice = self.backward if backward else self.forward
        policy = choice.policy(Channel(self.site, route, width, layer, "halo"), choice.settings)
        name = f"layer{layer}{label}-{'backward' if backward else 'forward'}"
        self.training.append(Stream(self.site, route, policy, name))
        return self.training[-1]

    def exact(
        self, route: Route, width: int, wanted: HostArray | None = None, kind: str = "evaluation"
    ) -> Stream:
        """A stream outside training, which sends only what the result rows `wanted` need."""
        if wanted is not None:
            route = route.only_rows(wanted).compact(self.site.team)
        return Stream(self.site, route, Exact(Channel(self.site, route, width, 0, kind), {}), kind)

    @property
    def bytes_if_exact(self) -> int:
        return sum(stream.bytes_if_exact for stream in self.training)

    @property
    def chosen_ratio(self) -> float | None:
        """What `--ratio auto` has settled on."""
        return next((policy.sample.ratio for policy in self._tuned() if policy.sample), None)

    def end_epoch(self, computing_seconds: float) -> None:
        """Learn how long this rank's epoch took, waits aside."""
        if not self._tuned() or self.chosen_ratio:
            return
        self._probed_seconds.append(computing_seconds)
        if self._tuned()[0].epochs_run >= PROBE_EPOCHS:
            ratio = choose_ratio(self._tuned(), min(self._probed_seconds), self.site.team)
            for policy in self._tuned():
                policy.choose_ratio(ratio)

    def drain(self) -> None:
        for stream in self.training:
            stream.policy.drain()

    def export_state(self) -> State:
        self.drain()
        return {
            f"{stream.name}/{key}": value
            for stream in self.training
            for key, value in stream.policy.export_state().items()
        }

    def load_state(self, state: State) -> None:
        for stream in self.training:
            prefix = f"{stream.name}/"
            own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
            stream.policy.load_state(own)

    def _tuned(self) -> list[Sni]:
        policies = [stream.policy for stream in self.training]
        return [p for p in policies if isinstance(p, Sni) and p.settings["ratio"] == "auto"]
