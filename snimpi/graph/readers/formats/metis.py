"""METIS's .graph files, whose nodes are named from 1, and its .part files."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from snimpi.errors import InputError
from snimpi.graph.readers.text import (
    Lines,
    check_count,
    header_and_body,
    line_blocks,
    number_blocks,
    parse_lines,
    unexpected,
    whole_numbers,
)
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Edges, Source, report_unused


class Header(NamedTuple):
    nodes: int
    edges: int
    leading: int  # numbers before each node's neighbours: its size and weights
    stride: int  # numbers per neighbour


def read(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    number, line, body = header_and_body(path)
    nodes, edges, code, weights, *_ = [*(fields := whole_numbers(line)), 0, 0, 0, 0]
    if not 2 <= len(fields) <= 4 or not re.fullmatch("[01]{3}", f"{code:03d}"):
        raise unexpected(path, number, line, "METIS's header: nodes, edges and maybe a format")
    header = Header(nodes, edges, code // 100 + code // 10 % 10 * (weights or 1), 1 + code % 10)
    unused = ["the nodes' sizes or weights"] * bool(header.leading)
    if header.stride > 1 and options.weighted is None:
        unused.append("the edges' weights (--weighted reads them)")
    report_unused(path, unused)
    runs = _edges(path, body, header, bool(options.weighted) and header.stride > 1)
    return Source(name=str(path), nodes=nodes, edges=runs, symmetric=True, first_id=1)


def _edges(path: Path, body: Iterator[Lines], header: Header, weighted: bool) -> Iterator[Edges]:
    node = entries = 0
    expected = "the node's size or weights, then " * bool(header.leading)
    expected += f"neighbours from 1 to {header.nodes}" + ", with weights" * (header.stride - 1)
    for block in body:
        # A blank line is an isolated node, unless all nodes have been seen.
        lines = [each for each in block.numbered() if not each[1].lstrip().startswith("%")]
        lines, surplus = lines[: header.nodes - node], lines[header.nodes - node :]
        for number, line in surplus:
            if line.strip():
                raise unexpected(path, number, line, f"the end after {header.nodes:,} nodes")
        rows, numbers = [line for _, line in lines], (number for number, _ in lines)
        degrees, pairs = parse_lines(path, rows, numbers, partial(_neighbours, header), expected)
        senders = np.repeat(np.arange(node, node + len(lines)), degrees)
        yield Edges(senders, pairs[:, 0] - 1, pairs[:, 1] if weighted else None)
        node, entries = node + len(lines), entries + len(senders)
    check_count(path, node, header.nodes, "lines of nodes")
    check_count(path, entries, 2 * header.edges, "ends of edges")


def _neighbours(header: Header, lines: list[str]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each line's number of neighbours, and a row for each neighbour."""
    words = [line.split() for line in lines]
    counts = np.array([len(each) for each in words], np.int64) - header.leading
    if (counts < 0).any() or (counts % header.stride).any():
        raise ValueError
    listed = chain.from_iterable(each[header.leading :] for each in words)
    pairs = np.fromiter(map(int, listed), np.int64).reshape(-1, header.stride)
    if ((pairs[:, 0] < 1) | (pairs[:, 0] > header.nodes)).any():
        raise ValueError
    return counts // header.stride, pairs


def read_assignment(path: Path, nodes: int, parts: int) -> NDArray[np.int64]:
    """Read a .part file, whose line i holds the part of node i, from 0."""
    runs = number_blocks(path, line_blocks(path), np.int64, "a part number")
    owners = np.concatenate([np.empty(0, np.int64), *runs])
    if len(owners) != nodes:
        raise InputError(
            f"{path} assigns {len(owners):,} nodes, but the graph has {nodes:,}.\n"
            "Give the file that was made for this graph."
        )
    if owners.min() < 0 or owners.max() >= parts:
        raise InputError(
            f"{path} uses parts {owners.min()} to {owners.max()}, but --parts {parts} allows 0 to "
            f"{parts - 1}.\nNumber parts from 0, and give their count to --parts."
        )
    return owners
