"""Shows how a run is going: a bar on a terminal or in a notebook, plain lines in a log."""

import logging
import sys
import time
from typing import Any

from tqdm import tqdm

from snimpi.tasks.metric_names import format_score

QUIET_SECONDS = 30  # the longest that a log stays silent while epochs end
LINE_EPOCHS = 10  # and the fewest epochs between two lines otherwise

log = logging.getLogger("snimpi")


class Display:
    def __init__(self, first_epoch: int, epochs: int, metric: str, *, shown: bool) -> None:
        hidden = not (shown and _takes_a_bar())
        self._bar = tqdm(
            total=epochs, initial=first_epoch, unit="epoch", file=sys.stdout, disable=hidden
        )
        self._epochs, self._score, self._shown = epochs, "", time.monotonic()
        self._metric = metric

    def show(self, record: dict[str, Any]) -> None:
        if record.get("valid_score") is not None:
            self._score = f"  valid {format_score(self._metric, record['valid_score'])}"
            self._score += " (sample)" * ("valid_sample" in record)
        loss = float("nan") if record["loss"] is None else record["loss"]
        text, done = f"loss {loss:.4f}{self._score}", record["epoch"] + 1
        overdue = time.monotonic() - self._shown > QUIET_SECONDS
        if not self._bar.disable:
            self._bar.set_postfix_str(text, refresh=False)
            self._bar.update()
        elif done % LINE_EPOCHS == 0 or done == self._epochs or overdue:
            log.info("epoch %d/%d  %s  %.3g s", done, self._epochs, text, record["seconds"])
            self._shown = time.monotonic()

    def close(self) -> None:
        self._bar.close()


def _takes_a_bar() -> bool:
    """Nobody sets up logging in a notebook, so there only a level set on purpose hides the bar."""
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return log.level <= logging.INFO
    return log.isEnabledFor(logging.INFO) and sys.stdout.isatty()
