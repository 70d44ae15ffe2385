"""The settings of a run's folder and its checkpoints."""

import re
from dataclasses import dataclass

from snimpi.errors import InputError
from snimpi.options import Options, option

SECONDS = {"s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    out: str | None = option(None, "the run's folder (default: a new one in runs/)", metavar="RUN")
    overwrite: bool = option(False, "replace the run that is in that folder")
    checkpoint_every: int | str | None = option(
        None, "epochs between checkpoints, or a time such as 90s, 10m or 2h", metavar="N|TIME"
    )
    resume: bool = option(False, "go on from the folder's newest checkpoint, if it has one")

    def __post_init__(self) -> None:
        super().__post_init__()
        every = str(self.checkpoint_every)
        if re.fullmatch(r"[0-9]{1,18}", every) and int(every):
            object.__setattr__(self, "checkpoint_every", int(every))
        elif self.checkpoint_every is not None and not self.checkpoint_seconds:
            raise InputError(
                "--checkpoint-every takes a whole number, at least 1, "
                f"or a time such as 90s, 10m or 2h, not {self.checkpoint_every!r}."
            )
        if self.resume and self.out is None:
            raise InputError("--resume needs --out RUN, the folder to resume in.")
        if self.resume and self.overwrite:
            raise InputError("--resume and --overwrite contradict each other. Give one of them.")

    @property
    def checkpoint_seconds(self) -> float | None:
        match = re.fullmatch(r"([0-9]*\.?[0-9]+)([smh])", str(self.checkpoint_every))
        return float(match[1]) * SECONDS[match[2]] if match else None
