"""Gives each rank random numbers of its own for its nodes and edges, even under one seed."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import dropout


def own_generators(device: torch.device) -> AbstractContextManager[None]:
    """Put torch's generators, the device's included, back as they were when the block ends."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def draw_apart(rank: int, device: torch.device, draw: Callable[[], Tensor]) -> Tensor:
    """Take one number from torch's generator, so that the ranks' generators stay in step."""
    seed = int(torch.rand((), dtype=torch.float64) * 2**52) + rank * 0x9E3779B1
    with own_generators(device):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        return draw()


class _Torch:
    """Stands in for torch in PyG's `dropout_edge` and its like, which take no generator."""

    def __init__(self, rank: int) -> None:
        self._rank = rank

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def rand(self, size: int, device: torch.device) -> Tensor:
        return draw_apart(self._rank, device, lambda: torch.rand(size, device=device))


def drop_edges_apart(rank: int) -> None:
    vars(dropout)["torch"] = _Torch(rank)
