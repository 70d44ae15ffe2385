"""Settings, declared once as dataclass fields and checked alike from Python, flags and files."""

import dataclasses
import difflib
import math
import numbers
import os
import typing
from collections.abc import Collection, Mapping
from typing import Any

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
    """The types in a field's annotation, such as (float, str) for `float | str`."""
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
        """This group, with any further settings that the keywords bring in."""
        return cls


def options_from(group: type[Group], keywords: Mapping[str, Any]) -> Group:
    """The settings that a caller's keywords name. None stands for a setting's default."""
    group = group.extended_for(keywords)
    names = [field.name for field in dataclasses.fields(group)]
    if unknown := keywords.keys() - set(names):
        near = difflib.get_close_matches(min(unknown), names, 1)
        hint = f"Did you mean `{near[0]}`?" if near else f"Use: {', '.join(sorted(names))}."
        raise InputError(f"`{min(unknown)}` is not a setting here.\n{hint}")
    return group(**{name: value for name, value in keywords.items() if value is not None})


def checked(given: Any, rule: Rule, kinds: Collection[type], name: str) -> Any:
    """The value as one of `kinds`; `name` is its flag."""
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
