"""The settings of placement, and what a run makes of them."""

from dataclasses import dataclass

from snimpi.errors import InputError
from snimpi.options import Options, flag, option

LAYOUTS = ("auto", "rows", "grid", "vertex-cut")


@dataclass(frozen=True, kw_only=True)
class PlacementOptions(Options):
    cache: float | str = option(
        "auto",
        "compute the first layer here for this share of the halo",
        words=["auto"],
        least=0,
        most=1,
        metavar="SHARE|auto",
    )
    layout: str = option("auto", "on which rank an edge is multiplied", words=LAYOUTS)
    grid: int | None = option(
        None, "rows of ranks under --layout grid (default: the best)", least=1, metavar="ROWS"
    )
    relay: bool | None = option(None, "send a row to a node once (default: where that saves)")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.grid and self.layout not in ("grid", "auto"):
            raise InputError(
                f"--grid means nothing to --layout {self.layout}.\n"
                "Leave it out, or give --layout grid."
            )

    def placed_by_hand(self, *names: str) -> str | None:
        """Return the flag of the first of these settings that asks for more than plain routes."""
        asking = (name for name in names if getattr(self, name) not in (None, 0, "auto", "rows"))
        return next(map(flag, asking), None)


@dataclass(frozen=True)
class Placement:
    """The defaults are the plain routes. What stays open, each stream decides by its counts."""

    cache: float = 0.0
    cache_near: bool = True  # whether that share also covers the halo rows from this node
    layout: str = "rows"
    grid: int | None = None
    relay: bool | None = False
