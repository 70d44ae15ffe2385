"""Times a wait, leaving out the spells in which this process was suspended."""

import time
from collections.abc import Callable

CHECK_PERIOD = 0.25
LONGEST_GAP = 1.0  # between checks; beyond it this rank was suspended, which is no peer's fault


class Patience:
    def __init__(self, check: Callable[[float], None] | None) -> None:
        """`check` is told now and then how long the wait has lasted, and may end it by raising."""
        self._check, self._checked, self._waited = check, time.monotonic(), 0.0

    def still_waiting(self) -> None:
        now = time.monotonic()
        if self._check and now - self._checked > CHECK_PERIOD:
            self._waited += min(now - self._checked, LONGEST_GAP)
            self._checked = now
            self._check(self._waited)
