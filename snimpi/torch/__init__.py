"""Any PyG model on a graph that is split over MPI ranks. It needs the extra `torch`."""

from snimpi.torch.batches.loader import NeighborLoader
from snimpi.torch.export.model import to_pyg
from snimpi.torch.graph import Graph
from snimpi.torch.loading import load
from snimpi.torch.model import distribute

__all__ = ["Graph", "NeighborLoader", "distribute", "load", "to_pyg"]
