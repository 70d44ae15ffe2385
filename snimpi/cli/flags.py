"""Flags made from groups of settings, and read from a --config file."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any, NoReturn

from snimpi.errors import InputError
from snimpi.options import Options, flag, kinds_of


class Parser(argparse.ArgumentParser):
    """Reports bad usage like any other bad input, so that only one rank prints it."""

    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a later flag shares it.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}.\nSee `{self.prog} --help`.")


def add_flags(parser: argparse.ArgumentParser, group: type[Options], title: str) -> None:
    """Add a flag for each setting of `group` that has none yet."""
    section = parser.add_argument_group(title)
    for field in dataclasses.fields(group):
        if flag(field.name) in parser._option_string_actions:
            continue
        rule, kinds = field.metadata["rule"], kinds_of(field)
        shown = field.default is not None and bool not in kinds
        default = field.default
        default = " ".join(map(str, default)) if isinstance(default, tuple) else default
        text = f"{rule.help} (default: {default})" if shown else rule.help
        numbers = [name for kind, name in [(int, "N"), (float, "X")] if kind in kinds]
        metavar = rule.metavar or "|".join([*numbers, *rule.words]) or None
        form: dict[str, Any] = (
            {"action": argparse.BooleanOptionalAction} if bool in kinds else {"metavar": metavar}
        )
        form |= {"nargs": "+"} if rule.several else {}
        section.add_argument(flag(field.name), help=text.replace("%", "%%"), **form)


def add_source(parser: argparse.ArgumentParser, metavar: str, help: str) -> None:
    """Add the positional argument that `source_of` reads."""
    help += "; or a table for each type of edge"
    parser.add_argument("graph", nargs="+", metavar=metavar, help=help).required = False


def source_of(arguments: argparse.Namespace, *, required: bool = True) -> Any:
    """Return the source, or a list of several. In `--nodes N E`, which gives no other, E is it."""
    sources = arguments.graph or []
    if not sources and len(arguments.nodes or ()) == 2:
        sources = [arguments.nodes.pop()]
    if not sources and (required or len(arguments.nodes or ()) > 2):
        raise InputError("No graph was given.\nName it first, before flags such as --nodes.")
    return sources if sources[1:] else next(iter(sources), None)


def given(arguments: argparse.Namespace, group: type[Options]) -> dict[str, Any]:
    """Return the settings of `group` for which a flag was given."""
    values = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(group)}
    return {name: value for name, value in values.items() if value is not None}


def config_flags(path: Path, table: dict[str, Any], parser: argparse.ArgumentParser) -> list[str]:
    """Return the flags that a TOML file's table stands for."""
    known = parser._option_string_actions
    flags: list[str] = []
    names = [flag(key.lower()) for key in table]
    for name, (key, value) in zip(names, table.items(), strict=True):
        if name not in known or name in ("--config", "--help") or isinstance(value, dict):
            raise InputError(
                f"{path}: `{key}` is not a flag of `{parser.prog}`.\n"
                "Write one `flag = value` per line, without [sections]."
            )
        if names.count(name) > 1:
            raise InputError(f"{path} sets {name} twice. Remove one spelling of it.")
        if isinstance(value, bool) and known[name].nargs == 0:
            negative = "--no-" + name[2:]
            flags += [name] if value else [negative] if negative in known else []
        elif isinstance(value, list):
            flags += [name, *map(str, value)]
        else:
            flags.append(f"{name}={value}")
    return flags
