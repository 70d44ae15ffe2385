"""When a stream exchanges its true rows: throughout a warm-up, then at an interval."""

import numpy as np

from snimpi.halo.policy import State


class Schedule:
    def __init__(self, warmup: int, interval: int) -> None:
        self._warmup, self._interval = warmup, interval
        self._first = -1  # not always 0: a run resumed on other ranks warms up again
        self.last_exchange = -1

    def age(self, epoch: int) -> int:
        return epoch - self._first

    def due(self, epoch: int) -> bool:
        if self._first < 0:
            return True
        return self.age(epoch) < self._warmup or epoch - self.last_exchange >= self._interval

    def advance(self, epoch: int) -> bool:
        """Enter `epoch`; return whether it exchanges."""
        if not self.due(epoch):
            return False
        self._first = epoch if self._first < 0 else self._first
        self.last_exchange = epoch
        return True

    def export_state(self) -> State:
        return {"schedule": np.array([self._first, self.last_exchange])}

    def load_state(self, state: State) -> None:
        self._first, self.last_exchange = state["schedule"].tolist()
