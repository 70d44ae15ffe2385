"""The settings that choose a policy for the forward rows, and one for the gradients."""

import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from snimpi.errors import InputError
from snimpi.halo.policies import DEFAULT, FORECASTING, POLICIES, REFERENCE
from snimpi.halo.policy import Policy
from snimpi.options import (
    Options,
    declared_settings,
    flag,
    ignored,
    option,
    settings_of,
    with_settings_of,
)
from snimpi.predictor import PredictorOptions

NAMES = "|".join([*POLICIES, "MODULE:CLASS"])


@dataclass(frozen=True)
class Choice:
    name: str
    policy: type[Policy]
    settings: Mapping[str, Any]


@with_settings_of(POLICIES, "policy")
@dataclass(frozen=True, kw_only=True)
class PolicyOptions(Options):
    halo: str | type | None = option(
        None,
        f"the halo's policy (default: {DEFAULT}; {FORECASTING} with --predictor daemon or doca)",
        metavar=NAMES,
    )
    halo_backward: str | type | None = option(
        None, f"the same for gradients (default: as --halo, or {REFERENCE})", metavar="POLICY"
    )

    @classmethod
    def extended_for(cls, keywords: Mapping[str, Any]) -> type[Self]:
        own = _own_policies(keywords.get("halo"), keywords.get("halo_backward"))
        return with_settings_of(own, "policy")(cls) if own else cls

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.halo is None:
            object.__setattr__(self, "halo", self._default_policy())
        forward, backward = self.choices()
        family = POLICIES | _own_policies(self.halo, self.halo_backward)
        given = declared_settings(self, "policy")
        for name in (name for name, value in given.items() if value is not None):
            setting = name.removeprefix("backward_")
            if setting in given and setting != name:
                if setting not in backward.settings:
                    raise ignored(name, setting, f"--halo-backward {backward.name}", family)
            elif name not in forward.settings and (
                f"backward_{name}" in given or name not in backward.settings
            ):
                raise ignored(name, name, f"--halo {forward.name}", family)

    def _default_policy(self) -> str:
        return DEFAULT

    def choices(self) -> tuple[Choice, Choice]:
        """Return the forward and the backward policy."""
        given = declared_settings(self, "policy")
        forward = _choose(self.halo, "--halo", given, {})
        policy = self.halo_backward or (REFERENCE if forward.policy.exact_backward else self.halo)
        twins = {name: f"backward_{name}" for name in given if f"backward_{name}" in given}
        for name, twin in twins.items():
            if given[twin] is not None or policy != self.halo:
                given[name] = given[twin]
        return forward, _choose(policy, "--halo-backward", given, twins)

    @property
    def sends_late(self) -> bool:
        return any(choice.policy.sends_late for choice in self.choices())

    def policy_record(self) -> dict[str, Any]:
        """Return the policies' names, and their settings with the defaults filled in."""
        forward, backward = self.choices()
        record = declared_settings(self, "policy")
        twinned = {
            f"backward_{name}" if f"backward_{name}" in record else name: value
            for name, value in backward.settings.items()
        }
        filled = twinned | dict(forward.settings)
        record = {name: filled.get(name) for name in record}
        return {"halo": forward.name, "halo_backward": backward.name} | record


@dataclass(frozen=True, kw_only=True)
class HaloOptions(PolicyOptions):
    halo_scope: str = option(
        "auto",
        "inter-node leaves peers on one node exact; auto chooses it on several nodes",
        words=("auto", "inter-node", "all"),
    )
    preaggregate: bool = option(False, "let owners send sums where that takes fewer rows")
    exact_validation: bool = option(False, "never code the validations that choose the best epoch")


@dataclass(frozen=True, kw_only=True)
class StreamOptions(HaloOptions, PredictorOptions):
    """The policies, and where their predictor runs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in () if self.uses_predictor else fields(PredictorOptions):
            if getattr(self, field.name) != field.default:
                raise InputError(
                    f"{flag(field.name)} means nothing to --halo {self.choices()[0].name}.\n"
                    f"Leave it out, or give --halo {FORECASTING}."
                )

    def _default_policy(self) -> str:
        return FORECASTING if self.predictor in ("daemon", "doca") else DEFAULT

    @property
    def uses_predictor(self) -> bool:
        return any(choice.policy.uses_predictor for choice in self.choices())


def _choose(
    policy: str | type | None, option: str, given: Mapping[str, Any], twins: Mapping[str, str]
) -> Choice:
    name, kind = _resolve(policy, option)
    flags = {setting: flag(twins.get(setting, setting)) for setting in kind.defaults}
    settings = settings_of(kind, given, flags, name)
    kind.check(settings, flags)
    return Choice(name, kind, settings)


def _own_policies(forward: Any, backward: Any) -> dict[str, type[Policy]]:
    """Return by name those of the two policies that the user wrote."""
    given = [(forward, "--halo"), (backward, "--halo-backward")]
    found = dict(_resolve(policy, option) for policy, option in given if policy is not None)
    return {name: kind for name, kind in found.items() if kind is not POLICIES.get(name)}


def _resolve(policy: Any, option: str) -> tuple[str, type[Policy]]:
    if isinstance(policy, type):
        name, kind = policy.__name__, policy
    elif isinstance(policy, str) and (policy in POLICIES or ":" in policy):
        name, kind = policy, POLICIES.get(policy) or _imported(policy, option)
    else:
        raise InputError(f"{option} takes {NAMES.replace('|', ' or ')}, not {policy!r}.")
    if not (isinstance(kind, type) and issubclass(kind, Policy)):
        raise InputError(f"{name} is no policy: derive it from snimpi.Policy.")
    return name, kind


def _imported(name: str, option: str) -> Any:
    if "" not in sys.path:
        sys.path.append("")  # the working directory, which `python -m snimpi` searches too
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{option} {name} cannot be loaded: {error}.\n"
            "Give MODULE:CLASS, with MODULE.py in the working directory or on PYTHONPATH."
        ) from error
