"""Settings that a policy or a model declares for itself, and the flags that they become."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from snimpi.errors import InputError
from snimpi.options import Group, Options, Rule, checked, flag


class Configurable:
    """One of a family, such as the policies. Each key of `defaults` is a flag and a keyword."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    rules: ClassVar[Mapping[str, Rule]] = {}  # a setting's help and range; any may be left out


Family = Mapping[str, type[Configurable]]


def with_settings_of(family: Family, kind: str) -> Callable[[type[Group]], type[Group]]:
    """Extend a group of options by a field for each setting of this `kind` that it lacks."""

    def extend(group: type[Group]) -> type[Group]:
        fields = {}
        for name in dict.fromkeys(name for member in family.values() for name in member.defaults):
            takers = {key: member for key, member in family.items() if name in member.defaults}
            rules, kinds = zip(*(_rule(member, name) for member in takers.values()), strict=True)
            words = list(dict.fromkeys(word for rule in rules for word in rule.words))
            helps: dict[str, list[str]] = {}
            for rule, (key, member) in zip(rules, takers.items(), strict=True):
                helps.setdefault(rule.help, []).append(f"{key}: {member.defaults[name]}")
            text = "; ".join(f"{help} ({', '.join(each)})".strip() for help, each in helps.items())
            fields[name] = kinds[0][0], Rule(text, words)
            if any(rule.per_direction for rule in rules):
                fields[f"backward_{name}"] = kinds[0][0], Rule(f"{flag(name)} for gradients", words)
        taken = {field.name for field in dataclasses.fields(group)}
        added = [
            (name, form, dataclasses.field(default=None, metadata={"rule": rule, "declared": kind}))
            for name, (form, rule) in fields.items()
            if name not in taken
        ]
        extended = dataclasses.make_dataclass(
            group.__name__, added, bases=(group,), frozen=True, kw_only=True
        )
        extended.__module__ = group.__module__  # where pickle looks for it
        return extended

    return extend


def declared_settings(options: Options, kind: str) -> dict[str, Any]:
    """The declared settings of one kind, as they were given; None if they were not."""
    fields = [each for each in dataclasses.fields(options) if each.metadata.get("declared") == kind]
    return {field.name: getattr(options, field.name) for field in fields}


def settings_of(
    member: type[Configurable], given: Mapping[str, Any], flags: Mapping[str, str], label: str
) -> dict[str, Any]:
    """The member's defaults, overridden by what was given for them, under the `flags` named."""
    settings = dict(member.defaults)
    for name in [name for name in settings if given.get(name) is not None]:
        try:
            settings[name] = checked(given[name], *_rule(member, name), flags[name])
        except InputError as error:
            raise InputError(
                f"{flags[name]} {given[name]} means nothing to {label}.\n{error}"
            ) from None
    needs = {name: rule.needs for name, rule in member.rules.items() if rule.needs}
    idle = {name for name, (other, value) in needs.items() if settings.get(other) != value}
    return {name: value for name, value in settings.items() if name not in idle}


def ignored(given: str, setting: str, chosen: str, family: Family) -> InputError:
    """The error for a flag that nothing takes; `chosen` is the choosing flag and its value."""
    takers = {name: member for name, member in family.items() if setting in member.defaults}
    cure = f"Leave it out, or choose one of: {', '.join(takers)}."
    if needs := next(_rule(member, setting)[0].needs for member in takers.values()):
        return InputError(
            f"{flag(given)} means nothing without {flag(needs[0])} {needs[1]}.\n{cure}"
        )
    return InputError(f"{flag(given)} means nothing to {chosen}.\n{cure}")


def _rule(member: type[Configurable], name: str) -> tuple[Rule, tuple[type, ...]]:
    """A setting has the type of its default. Without a rule, any number or `auto` is a number."""
    kind, rule = type(member.defaults[name]), member.rules.get(name)
    if rule:
        return rule, (kind, str) if rule.words else (kind,)
    if kind in (int, float):
        return Rule("", words=("auto",)), (int, float, str)
    return Rule(""), (kind, str) if kind is not bool else (kind,)
