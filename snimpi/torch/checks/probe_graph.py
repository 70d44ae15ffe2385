"""A tiny graph with the same members as the user's, whole on each rank and split over all.

In a typed graph, each node type gets all of the tiny graph's nodes, and each relation its edges.
"""

import copy
import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map
from torch_geometric.data import Data

from snimpi.halo.streams import Streams
from snimpi.torch.adapters.edges import EdgeIndex
from snimpi.torch.constants import constant, keep
from snimpi.torch.gradients import plain
from snimpi.torch.graph import EDGE_MEMBERS, NODE_MEMBERS, Graph
from snimpi.torch.shard import Shard
from snimpi.torch.steps import Steps
from snimpi.transport.communicator import Communicator

LEAST_ROWS = 23  # for each rank
DEGREE = 4
EXAMPLES = 16  # of each rank's whole numbers, such as types, which cannot be made up


class _ProbeShard(Graph):
    def rows(self, own_rows: Tensor, node_ids: Any) -> Tensor:
        return super().rows(own_rows, torch.as_tensor(node_ids) % self.total_nodes)


def _members(graph: Graph) -> dict[str, Any]:
    names = *NODE_MEMBERS, *EDGE_MEMBERS
    return {name: vars(graph).get(name, vars(graph).get(f"_{name}")) for name in names}


class ProbeGraph:
    """A graph whose counts of nodes and edges are none of `widths`, so shapes tell them apart."""

    def __init__(self, graph: Graph, arguments: Any, widths: set[int]) -> None:
        self._real, self._comm, self._arguments = graph, graph._shard.comm, arguments
        self._random = np.random.default_rng(0)
        for self.rows in itertools.count(LEAST_ROWS, 2):
            self.nodes = self.rows * graph.ranks
            self._edges = self._random_edges()
            self.edges = self._edges.shape[1]
            self.sizes = {self.nodes, self.edges, self.nodes + self.edges}
            if not {self.rows, *self.sizes} & widths:
                break
        first = self.rows * graph.rank
        self.own_nodes = slice(first, first + self.rows)
        self.own_edges = slice(*np.searchsorted(self._edges[1], [first, first + self.rows]))
        self._made: dict[int, tuple[Any, slice]] = {}  # by the real value's id: whole, own shard
        self._graphs = [graph, *graph._types.values()]
        for each in self._graphs:
            for name, value in _members(each).items():
                if value is not None:
                    self._make(value, "nodes" if name in NODE_MEMBERS else "edges")
            ids = torch.arange(self.nodes).to(graph.device)
            self._made[id(each.node_ids)] = ids, self.own_nodes
        self.involved = self._make_arguments()

    def build(self, comm: Communicator) -> tuple[Graph, Any]:
        """Return the graph and the arguments: split, or whole and plain if `comm` has one rank."""
        real, whole = self._real, comm.size == 1
        streams: Streams = real._steps.streams.exact("setup")
        streams.comm = comm
        offsets = np.linspace(0, self.nodes, comm.size + 1).round().astype(np.int64)
        sources, targets = self._edges if whole else self._edges[:, self.own_edges]
        ids = np.arange(*offsets[comm.rank : comm.rank + 2])
        shard = Shard(Steps(streams), offsets, sources, targets - ids[0], ids)

        def tiny(value: Any) -> Any:
            if isinstance(value, Data):
                other = copy.copy(value)
                return other.update({name: tiny(each) for name, each in value.items()})
            if isinstance(value, EdgeIndex):
                result = shard.edges.clone() if whole else EdgeIndex.of(shard.edges.clone(), shard)
            elif type(value) is int and id(value) in self._counts:
                return shard.own
            elif isinstance(value, Tensor):
                made, own = self._made[id(value)]
                result = (made if whole else made[own] if made.dim() else made).clone()
            else:
                return value
            if constant(value):
                keep(result)
            return result

        def tiny_graph(real: Graph) -> Graph:
            graph = _ProbeShard(shard, {name: tiny(each) for name, each in _members(real).items()})
            graph.edge_index = tiny(real._edges)
            graph._types = {key: tiny_graph(each) for key, each in real._types.items()}
            for name, value in vars(real).items():
                vars(graph).setdefault(name, value)
            vars(graph).pop("_directory", None)
            return graph

        graph = tiny_graph(real)
        return graph, tree_map(tiny, self._arguments)

    def _random_edges(self) -> Any:
        """Return directed edges, sorted by target, with one from another rank into every node."""
        every = np.arange(self.nodes)
        targets = np.append(every, self._random.integers(self.nodes, size=DEGREE * self.nodes))
        steps = self._random.integers(1, self.nodes, len(targets))
        steps[: self.nodes] = self.rows
        return np.unique([targets, (targets + steps) % self.nodes], axis=1)[::-1]

    def _make_arguments(self) -> bool:
        """Make a tiny version of each argument, and return whether any belongs to the graph."""
        leaves = [
            each
            for leaf in tree_leaves(self._arguments)
            for each in (tree_leaves(leaf.to_dict()) if isinstance(leaf, Data) else [leaf])
        ]
        edges = [each.shape[1] for each in leaves if isinstance(each, EdgeIndex)]

        def kinds(value: Any) -> set[tuple[str, int]]:
            """Say whose nodes or edges the value may count: the graph's (0), or a type's."""
            size = len(value) if isinstance(value, Tensor) and value.dim() else value
            if type(size) is not int or isinstance(value, EdgeIndex):
                return set()
            return {
                (kind, number)
                for number, each in enumerate(self._graphs)
                for kind, sizes in [
                    ("nodes", [each.num_nodes]),
                    ("edges", [*edges, each._edges.shape[1]]),
                ]
                if size in sizes
            }

        everyone = self._comm.allgather([kinds(each) for each in leaves])
        agreed = [set.intersection(*each) for each in zip(*everyone, strict=True)]
        self._counts = set()
        for value, fitting in zip(leaves, agreed, strict=True):
            kind = max((kind for kind, _ in fitting), default=None)
            if type(value) is int and kind == "nodes":
                self._counts.add(id(value))
            elif isinstance(value, Tensor) and not isinstance(value, EdgeIndex):
                self._make(value, kind)
        return not leaves or any(agreed) or any(isinstance(x, EdgeIndex | Graph) for x in leaves)

    def _make(self, value: Tensor, kind: str | None) -> None:
        if id(value) in self._made:
            return
        count, own = (
            (self.nodes, self.own_nodes) if kind == "nodes" else (self.edges, self.own_edges)
        )
        if kind is None:
            made, own = self._comm.on_root(lambda: plain(value).detach().cpu()), slice(None)
        elif value.is_floating_point():  # positive, since they may be weights
            made = torch.from_numpy(self._random.uniform(0.1, 2, (count, *value.shape[1:])))
        else:
            spaced = value[:: len(value) // EXAMPLES + 1].numpy(force=True)
            examples = np.concatenate(self._comm.allgather(spaced))
            made = torch.from_numpy(self._random.choice(examples, count))
        self._made[id(value)] = made.to(value.device, value.dtype), own
