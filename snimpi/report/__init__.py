"""What is made of finished work: replays of traces, plots and the HTML report."""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    """Importing this package binds `snimpi.report` to it, so it must serve as that function."""

    def __call__(self, runs: Any, out: Any = None) -> Any:
        from snimpi.report.page import report

        return report(runs, out)


sys.modules[__name__].__class__ = _Callable
