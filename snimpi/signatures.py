"""Spells out a public function's `**options`, for `help` and for a notebook's completion."""

import inspect
from dataclasses import fields
from inspect import Parameter
from typing import Any

from snimpi.options import Options


def spell_out(function: Any, groups: list[type[Options]]) -> None:
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    every = {field.name: field for group in groups for field in fields(group)}
    settings = [field for name, field in every.items() if name not in signature.parameters]
    keywords = [Parameter(f.name, Parameter.KEYWORD_ONLY, default=f.default) for f in settings]
    function.__signature__ = signature.replace(parameters=[*named, *keywords, rest])
    function.__doc__ = inspect.cleandoc(function.__doc__ or "") + "\n"
    for field in settings:
        rule = field.metadata["rule"]
        words = f" [{', '.join(rule.words)}]" if rule.words else ""
        function.__doc__ += f"\n{field.name}: {rule.help}{words}"
