"""The settings of a run's steps."""

import re
from dataclasses import dataclass

from snimpi.errors import InputError
from snimpi.options import Options, flag, option

BATCH_SIZE, FANOUT = 1024, 10
TAKEN_BY = {
    "batch_size": ("neighbours", "auto"),
    "fanout": ("neighbours", "auto"),
    "steps_per_epoch": ("neighbours", "auto"),
    "correct_every": ("parts",),
}


@dataclass(frozen=True, kw_only=True)
class StepOptions(Options):
    batches: str = option(
        "whole",
        "a step on the whole graph, on sampled neighbourhoods, on each rank's own part, or "
        "whatever reaches the score soonest",
        words=("whole", "neighbours", "parts", "auto"),
    )
    batch_size: int | None = option(
        None, f"training nodes in a step, over all ranks (default: {BATCH_SIZE})", least=1
    )
    fanout: str | int | list | tuple | None = option(  # type: ignore[type-arg]
        None,
        f"neighbours drawn for each node, by layer from the input, or all (default: {FANOUT})",
        metavar="N[,N...]",
    )
    steps_per_epoch: int | None = option(
        None, "steps in an epoch (default: one pass over the training nodes)", least=1
    )
    correct_every: int | None = option(
        None, "under parts, a whole-graph step after so many others", least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, takers in TAKEN_BY.items():
            if getattr(self, name) is not None and self.batches not in takers:
                raise InputError(
                    f"{flag(name)} means nothing to --batches {self.batches}.\n"
                    f"Leave it out, or give --batches {' or '.join(takers)}."
                )
        if (given := self.fanout) is not None:
            items = given if isinstance(given, list | tuple) else str(given).split(",")
            words = [str(each).strip().lower() for each in items]
            if not words or not all(re.fullmatch(r"all|0*[1-9][0-9]{0,8}", w) for w in words):
                raise InputError(
                    "--fanout takes whole numbers of at least 1, or `all`, joined by commas, "
                    f"not {given!r}."
                )
            object.__setattr__(self, "fanout", ",".join(words))

    def fanouts(self, layers: int, default: int = FANOUT) -> tuple[int | None, ...]:
        """Return each graph layer's fan-out, from the input on. None stands for all."""
        words = str(self.fanout or default).split(",")
        if len(words) not in (1, layers):
            raise InputError(
                f"--fanout {self.fanout} has {len(words)} numbers, but the model has {layers} "
                f"layers that aggregate.\nGive one number for all of them, or {layers} numbers."
            )
        return tuple(None if word == "all" else int(word) for word in words) * (
            layers // len(words)
        )
