"""Which policy each direction gets, and with what settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from snimpi.errors import InputError
from snimpi.halo.drift import DRIFTS
from snimpi.halo.policies import POLICIES
from snimpi.halo.policy import Policy
from snimpi.options import Options, flag, option
from snimpi.predictor.base import FORECASTERS

PER_DIRECTION = ("interval", "ratio", "bits")  # these have a --backward- twin
SHARED = ("warmup", "forecaster", "drift", "tolerance", "max_age", "smoothing")
WITH_AUTO_INTERVAL = ("tolerance", "max_age")
AUTO = ("auto",)


@dataclass(frozen=True)
class Choice:
    name: str
    policy: type[Policy]
    settings: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class HaloOptions(Options):
    halo: str | type = option("sni", "what is sent of the halo", words=POLICIES)
    halo_backward: str | type | None = option(
        None,
        "the same for gradients (default: exact under stale and sni, else as --halo)",
        words=POLICIES,
    )
    halo_scope: str = option(
        "auto",
        "inter-node leaves peers on one node exact; auto chooses it on several nodes",
        words=("auto", "inter-node", "all"),
    )
    preaggregate: bool = option(False, "let owners send sums where that takes fewer rows")
    interval: int | str | None = option(
        None, "epochs from one exchange to the next", least=1, words=AUTO
    )
    tolerance: float | None = option(
        None, "relative move of a peer's rows at which --interval auto sends them", least=0
    )
    max_age: int | None = option(None, "the longest interval under --interval auto", least=1)
    warmup: int | None = option(None, "first epochs, which all exchange", least=0)
    ratio: float | str | None = option(
        None,
        "share of the halo's rows that is forecast, corrected or sampled",
        above=0,
        most=1,
        words=AUTO,
    )
    bits: int | str | None = option(None, "bits per value sent", least=1, words=AUTO)
    forecaster: str | None = option(None, "how rows are forecast", words=FORECASTERS)
    drift: str | None = option(None, "what owners send on a skipped epoch", words=DRIFTS)
    smoothing: float | None = option(
        None, "share of its old rows that pipelined keeps, such as 0.95", least=0, below=1
    )
    backward_interval: int | str | None = option(
        None, "--interval for gradients", least=1, words=AUTO
    )
    backward_ratio: float | str | None = option(
        None, "--ratio for gradients", above=0, most=1, words=AUTO
    )
    backward_bits: int | str | None = option(None, "--bits for gradients", least=1, words=AUTO)

    def __post_init__(self) -> None:
        super().__post_init__()
        forward, backward = self.choices()
        self._refuse_ignored(forward, backward)
        flags = {name: flag(name) for name in PER_DIRECTION + SHARED}
        forward.policy.check(forward.settings, flags)
        twins = {name: flag(f"backward_{name}") for name in PER_DIRECTION}
        backward.policy.check(backward.settings, flags | twins)

    def choices(self) -> tuple[Choice, Choice]:
        """The forward and the backward policy."""
        forward = _choose(self.halo, {name: getattr(self, name) for name in PER_DIRECTION + SHARED})
        policy = self.halo_backward or ("exact" if forward.policy.exact_backward else self.halo)
        given = {name: getattr(self, name) for name in SHARED}
        for name in PER_DIRECTION:
            own = getattr(self, f"backward_{name}")
            given[name] = getattr(self, name) if own is None and policy == self.halo else own
        return forward, _choose(policy, given)

    def _refuse_ignored(self, forward: Choice, backward: Choice) -> None:
        uses = [(name, name, [forward]) for name in PER_DIRECTION]
        uses += [(f"backward_{name}", name, [backward]) for name in PER_DIRECTION]
        uses += [(name, name, [forward, backward]) for name in SHARED]
        for field, setting, choices in uses:
            if getattr(self, field) is None or any(setting in c.settings for c in choices):
                continue
            takers = [name for name, policy in POLICIES.items() if setting in policy.defaults]
            if setting in WITH_AUTO_INTERVAL:
                raise InputError(
                    f"{flag(field)} means nothing without --interval auto.\n"
                    f"Leave it out, or give that to one of: {', '.join(takers)}."
                )
            chosen = "--halo" if choices[0] is forward else "--halo-backward"
            raise InputError(
                f"{flag(field)} means nothing to {chosen} {choices[0].name}.\n"
                f"Leave it out, or choose one of: {', '.join(takers)}."
            )


def _choose(policy: str | type, given: Mapping[str, Any]) -> Choice:
    kind = POLICIES[policy] if isinstance(policy, str) else policy
    if not issubclass(kind, Policy):
        raise InputError(f"{kind.__name__} is no policy: derive it from snimpi.Policy.")
    settings = {
        name: default if given.get(name) is None else given[name]
        for name, default in kind.defaults.items()
    }
    if settings.get("interval") != "auto":
        settings = {name: each for name, each in settings.items() if name not in WITH_AUTO_INTERVAL}
    return Choice(policy if isinstance(policy, str) else kind.__name__, kind, settings)
