"""Synthetic graphs: hidden clusters, heavy-tailed degrees, shuffled ids and noisy features."""

import dataclasses
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.disk import cannot_write, replacing
from snimpi.errors import InputError
from snimpi.graph.arrays import even_bounds
from snimpi.graph.limits import check_memory
from snimpi.graph.store.writing import add_to_npz
from snimpi.options import Options, option


@dataclasses.dataclass(frozen=True)
class Shape:
    nodes: int
    degree: int  # mean, before duplicates merge
    features: int
    classes: int
    cluster: int  # nodes in each
    near: float  # share of edges that stay in their cluster
    purity: float  # share of nodes that have their cluster's class
    signal: float  # size of a class's mean features, against noise of 1


SHAPES = {
    # Its clusters are too faint for a partitioner, so most of a node's evidence is in the halo.
    "demo": Shape(4000, 80, 64, 8, cluster=500, near=0.18, purity=1.0, signal=0.4),
    "products-like": Shape(250_000, 50, 100, 47, cluster=1000, near=0.8, purity=0.8, signal=0.1),
    "reddit-like": Shape(58_000, 300, 602, 41, cluster=1000, near=0.8, purity=0.8, signal=0.1),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerateOptions(Options):
    shape: str = option("demo", "the kind of graph", words=tuple(SHAPES))
    scale: float = option(1.0, "multiplies the number of nodes", above=0, most=1e6)
    seed: int = option(0, "seed of every draw", least=0)


def generate(out: str | os.PathLike[str], **options: Any) -> Path:
    """Write an .npz with PyG's names. The options are `shape`, `scale` and `seed`."""
    settings, out = GenerateOptions(**options), Path(out)
    if out.suffix != ".npz":
        raise InputError(f"{out} must end in .npz.")
    _require_free(out)
    graph = _Graph(SHAPES[settings.shape], settings.scale, settings.seed)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as new:
            graph.save(new)
            _require_free(out)
    except OSError as error:
        raise cannot_write(out, error) from error
    return out


def _require_free(out: Path) -> None:
    if os.path.lexists(out):
        raise InputError(f"{out} exists. Remove it, or choose another --out.")


def built_in_graph() -> dict[str, Any]:
    graph = _Graph(SHAPES["demo"], scale=1, seed=0)
    return {
        "edge_index": np.concatenate(list(graph.edge_index())).reshape(2, -1),
        "x": np.concatenate(list(graph.features())),
        **graph.per_node,
    }


class _Graph:
    def __init__(self, shape: Shape, scale: float, seed: int) -> None:
        self.shape, self.nodes = shape, max(round(shape.nodes * scale), 2)
        needed = self.nodes * (shape.degree * 10 + 100)
        check_memory(needed, f"A graph of {self.nodes:,} nodes", "Lower --scale.")
        self.random = random = np.random.default_rng(seed)
        self.names = random.permutation(self.nodes)  # of the nodes, in the order of their clusters
        self.pairs = self._draw_pairs()
        typical = np.argsort(self.names) // shape.cluster % shape.classes
        other = random.integers(shape.classes, size=self.nodes)
        role = random.permutation(self.nodes) / self.nodes
        self.per_node = {
            "y": np.where(random.random(self.nodes) < shape.purity, typical, other),
            "train_mask": role < 0.6,
            "val_mask": (role >= 0.6) & (role < 0.8),
            "test_mask": role >= 0.8,
        }

    def _draw_pairs(self) -> NDArray[np.int64]:
        """Return each edge once, as low end × nodes + high end."""
        shape, nodes, random = self.shape, self.nodes, self.random
        # A node is drawn in proportion to its tickets, of which the least popular hold four.
        counts = (4 * np.minimum(1 + random.pareto(2, nodes), 60)).round().astype(np.int64)
        tickets, starts = np.repeat(np.arange(nodes), counts), np.append(0, np.cumsum(counts))
        runs = []
        for count in np.diff(even_bounds(nodes * shape.degree // 2)):
            first = random.choice(tickets, count)
            cluster, near = first - first % shape.cluster, random.random(count) < shape.near
            low = np.where(near, starts[cluster], 0)
            high = np.where(near, starts[np.minimum(cluster + shape.cluster, nodes)], len(tickets))
            ends = self.names[[first, tickets[random.integers(low, high)]]]
            runs.append((ends.min(axis=0) * nodes + ends.max(axis=0))[ends[0] != ends[1]])
        pairs = np.concatenate(runs)
        runs.clear()
        pairs.sort()
        return pairs[np.diff(pairs, prepend=-1) > 0]

    def edge_index(self) -> Iterator[NDArray[np.int64]]:
        """Yield the senders of both directions, then their receivers."""
        for end in (0, 1, 1, 0):
            for run in np.split(self.pairs, even_bounds(len(self.pairs))[1:-1]):
                yield np.divmod(run, self.nodes)[end]

    def features(self) -> Iterator[NDArray[np.float32]]:
        shape = self.shape
        means = self.random.standard_normal((shape.classes, shape.features), np.float32)
        for y in np.split(self.per_node["y"], even_bounds(self.nodes, shape.features)[1:-1]):
            noise = self.random.standard_normal((len(y), shape.features), np.float32)
            yield means[y] * np.float32(shape.signal) + noise

    def save(self, path: Path) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            add_to_npz(archive, "edge_index", (2, 2 * len(self.pairs)), np.int64, self.edge_index())
            add_to_npz(archive, "x", (self.nodes, self.shape.features), np.float32, self.features())
            for name, values in self.per_node.items():
                add_to_npz(archive, name, values.shape, values.dtype, [values])
