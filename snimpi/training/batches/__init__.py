"""The ways to divide an epoch into steps."""

from snimpi.training.batches.auto import AutoBatches
from snimpi.training.batches.base import Batches
from snimpi.training.batches.neighbours import NeighbourBatches
from snimpi.training.batches.parts import PartBatches

BATCHES: dict[str, type[Batches]] = {
    "whole": Batches,
    "neighbours": NeighbourBatches,
    "parts": PartBatches,
    "auto": AutoBatches,
}
