"""The learning rate of each epoch. It depends on the epoch's number alone, so it has no state."""

import math
from dataclasses import dataclass
from typing import Any

from snimpi.errors import InputError
from snimpi.options import Options, flag, option

FACTORS = {"cosine": 0.0, "step": 0.1}
STAIRS = 3  # of a step schedule whose period is left out


@dataclass(frozen=True, kw_only=True)
class ScheduleOptions(Options):
    epochs: int = option(200, "epochs to train", least=1)
    lr: float | None = option(None, "the learning rate (default: 0.01)", least=0)
    lr_schedule: str = option("constant", "how the rate falls", words=("constant", *FACTORS))
    lr_warmup: int = option(0, "epochs in which the rate first climbs to --lr", least=0)
    lr_period: int | None = option(
        None,
        "epochs of the cosine's fall (default: all after --lr-warmup), or between steps (a third)",
        least=1,
    )
    lr_factor: float | None = option(
        None,
        "the share of --lr at which cosine ends (default: 0), or a step's factor (0.1)",
        least=0,
        most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("lr_period", "lr_factor"):
            if self.lr_schedule == "constant" and getattr(self, name) is not None:
                raise InputError(
                    f"{flag(name)} means nothing to a constant rate.\n"
                    "Leave it out, or give --lr-schedule cosine or step."
                )

    def schedule_record(self) -> dict[str, Any]:
        """The period and the factor, with their defaults filled in."""
        if self.lr_schedule == "constant":
            return {}
        rest = max(1, self.epochs - self.lr_warmup)
        period = rest if self.lr_schedule == "cosine" else math.ceil(rest / STAIRS)
        factor = FACTORS[self.lr_schedule] if self.lr_factor is None else self.lr_factor
        return {"lr_period": self.lr_period or period, "lr_factor": factor}

    def lr_at(self, epoch: int) -> float:
        assert self.lr is not None
        if epoch < self.lr_warmup:
            return self.lr * (epoch + 1) / (self.lr_warmup + 1)
        if self.lr_schedule == "constant":
            return self.lr
        period, factor = self.schedule_record().values()
        periods = (epoch - self.lr_warmup) / period
        if self.lr_schedule == "step":
            return float(self.lr * factor ** math.floor(periods))
        height = (1 + math.cos(math.pi * min(periods, 1))) / 2
        return float(self.lr * (factor + (1 - factor) * height))
