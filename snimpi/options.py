"""Settings: each is declared once with `option`, and checked alike from Python, flags and files.

A command's settings are the fields of an `Options` dataclass. A policy or a model lists its own in
`defaults`, and `with_settings_of` adds those to such a dataclass.
"""

import dataclasses
import difflib
import math
import numbers
import os
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from snimpi.errors import InputError

Group = typing.TypeVar("Group", bound="Options")


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a setting means and which values it takes: a number in range, or one of `words`."""

    help: str
    words: Collection[str] = ()
    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None
    metavar: str | None = None
    several: bool = False  # whether the flag takes a list of values
    among: Collection[int] = ()  # the only numbers allowed, if there are few
    needs: tuple[str, Any] | None = None  # another setting, and the value that gives this meaning
    per_direction: bool = False  # whether a policy's setting has a --backward- twin

    def admits(self, number: float) -> bool:
        return (
            (not self.among or number in self.among)
            and (self.least is None or number >= self.least)
            and (self.above is None or number > self.above)
            and (self.most is None or number <= self.most)
            and (self.below is None or number < self.below)
        )

    def describe(self, kinds: Collection[type]) -> str:
        bounds = {"at least": self.least, "above": self.above}
        bounds |= {"at most": self.most, "below": self.below}
        limits = " and ".join(f"{name} {end}" for name, end in bounds.items() if end is not None)
        nouns = {int: "a whole number", float: "a number", bool: "true or false"}
        forms = [", ".join(filter(None, [nouns[kind], limits])) for kind in kinds if kind in nouns]
        return " or ".join([*map(str, self.among or forms), *self.words]) or "text"


def option(default: Any, help: str, **rule: Any) -> Any:
    """Declare a setting; `rule` holds fields of `Rule`. Each setting is also a flag."""
    return dataclasses.field(default=default, metadata={"rule": Rule(help, **rule)})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def kinds_of(field: dataclasses.Field[Any]) -> tuple[Any, ...]:
    """Return the types in a field's annotation, such as (float, str) for `float | str`."""
    return typing.get_args(field.type) or (field.type,)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A group of settings that refuses a bad value by its flag's name."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if "declared" not in field.metadata:  # those are checked by whoever takes them
                rule, given = field.metadata["rule"], getattr(self, field.name)
                value = checked(given, rule, kinds_of(field), flag(field.name))
                object.__setattr__(self, field.name, value)

    @classmethod
    def extended_for(cls, keywords: Mapping[str, Any]) -> type[typing.Self]:
        """Return this group, with any further settings that the keywords bring in."""
        return cls

    @classmethod
    def defaults_for(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults that the keywords put in the place of the declared ones."""
        return {}


def options_from(group: type[Group], keywords: Mapping[str, Any]) -> Group:
    """Return the settings that a caller's keywords name. None stands for a setting's default."""
    group = group.extended_for(keywords)
    names = [field.name for field in dataclasses.fields(group)]
    if unknown := keywords.keys() - set(names):
        near = difflib.get_close_matches(min(unknown), names, 1)
        hint = f"Did you mean `{near[0]}`?" if near else f"Use: {', '.join(sorted(names))}."
        raise InputError(f"`{min(unknown)}` is not a setting here.\n{hint}")
    given = {name: value for name, value in keywords.items() if value is not None}
    return group(**group.defaults_for(given) | given)


def checked(given: Any, rule: Rule, kinds: Collection[Any], name: str) -> Any:
    """Return the value as one of `kinds`, or refuse it; `name` is its flag."""
    if ... in kinds:  # as in tuple[int, ...]
        return tuple(checked(each, rule, set(kinds) - {...}, name) for each in given)
    if tuple[str, ...] in kinds and isinstance(given, list | tuple):  # one text, or several
        values = tuple(checked(each, rule, [str], name) for each in given)
        return values[0] if len(values) == 1 else values
    value = os.fspath(given) if isinstance(given, os.PathLike) else given
    if isinstance(value, str) and str in kinds and (not rule.words or value in rule.words):
        return value
    if isinstance(value, str):
        value = _number(value)
    if isinstance(value, bool):
        if bool in kinds:
            return value
    elif isinstance(value, numbers.Integral) and int in kinds:
        if rule.admits(int(value)):
            return int(value)
    elif isinstance(value, numbers.Real):
        if float in kinds and rule.admits(float(value)) and math.isfinite(value):
            return float(value)
    elif (type(value) in kinds and not isinstance(value, str)) or (
        isinstance(value, type) and type in kinds
    ):
        return value
    raise InputError(f"{name} takes {rule.describe(kinds)}, not {given!r}.")


def _number(text: str) -> int | float | str:
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text


class Configurable:
    """One of a family, such as the policies. Each key of `defaults` is a flag and a keyword.

    Its value is a plain default, or an `option` that also gives the help and the range.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    rules: ClassVar[Mapping[str, Rule]] = {}  # taken from the options, and inherited

    def __init_subclass__(cls) -> None:
        fields = {n: f for n, f in cls.defaults.items() if isinstance(f, dataclasses.Field)}
        cls.rules = {**cls.rules, **{name: f.metadata["rule"] for name, f in fields.items()}}
        cls.defaults = {**cls.defaults, **{name: f.default for name, f in fields.items()}}


Family = Mapping[str, type[Configurable]]


def with_fields(group: type[Group], rules: Mapping[str, Any], kind: str) -> type[Group]:
    """Add to a group each named type and rule that it lacks, as a setting that may be None."""
    taken = {field.name for field in dataclasses.fields(group)}
    added = [
        (name, form, dataclasses.field(default=None, metadata={"rule": rule, "declared": kind}))
        for name, (form, rule) in rules.items()
        if name not in taken
    ]
    extended = dataclasses.make_dataclass(
        group.__name__, added, bases=(group,), frozen=True, kw_only=True
    )
    extended.__module__ = group.__module__  # where pickle looks for it
    return extended


def with_settings_of(family: Family, kind: str) -> Callable[[type[Group]], type[Group]]:
    """Return a decorator that adds the settings of a family's members to a group."""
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
    return lambda group: with_fields(group, fields, kind)


def declared_settings(options: Options, kind: str) -> dict[str, Any]:
    """Return the declared settings of one kind, as they were given; None if they were not."""
    fields = [each for each in dataclasses.fields(options) if each.metadata.get("declared") == kind]
    return {field.name: getattr(options, field.name) for field in fields}


def settings_of(
    member: type[Configurable], given: Mapping[str, Any], flags: Mapping[str, str], label: str
) -> dict[str, Any]:
    """Return the member's defaults, overridden by the values given under the `flags` named."""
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
    """Return the error for a flag that nothing takes; `chosen` is a flag and its value."""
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
