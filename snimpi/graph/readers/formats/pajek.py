"""Pajek's networks. NetworkX reads them, but only their plainest form, and checks nothing."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from snimpi.errors import InputError
from snimpi.graph.limits import check_node_count
from snimpi.graph.readers.formats.networks import NetworkxGraph, networkx_reading
from snimpi.graph.readers.text import line_blocks, unexpected, whole_numbers
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import Source, report_unused

EDGES = ("*arcs", "*edges", "*arcslist", "*edgeslist")
WEIGHT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


@dataclass
class Section:
    heading: list[str]
    lines: list[tuple[int, str]] = field(default_factory=list)  # with their numbers


def read(path: Path, options: PartitionOptions, scratch: Path) -> Source:
    vertices, *sections = _sections(path)
    [nodes] = whole_numbers(vertices.heading[1])
    check_node_count(path, nodes)
    names = {node: f"{node} {node}" for node in range(1, nodes + 1)}  # a vertex needs no line
    for number, line in vertices.lines:
        if (node := sum(whole_numbers(line.split()[0]))) not in names:
            raise unexpected(path, number, line, f"a vertex from 1 to {nodes}")
        names[node] = line if line.split()[1:] else names[node]
    directed = any(each.heading[0].startswith("*arcs") for each in sections)
    edges = [line for each in sections for line in _edge_lines(path, each, nodes, directed)]
    with networkx_reading(path) as networkx:
        heading = "*arcs" if directed else "*edges"
        graph = networkx.parse_pajek([f"*vertices {nodes}", *names.values(), heading, *edges])
    if len(graph) < nodes:
        raise InputError(f"{path}: several vertices have one name. Give each a name of its own.")
    if any(data.keys() - {"id", "x", "y", "shape"} for data in graph.nodes.values()):
        report_unused(path, ["the vertices' attributes (give a table of them as --nodes)"])
    for data in graph.nodes.values():
        data.clear()
    if all(weight == 1 for *_, weight in graph.edges(data="weight", default=1)):
        for *_, data in graph.edges(data=True):
            data.clear()
    return NetworkxGraph(graph, path).read(options, scratch)


def _sections(path: Path) -> list[Section]:
    """Return the vertices, and then each section of edges that is not empty."""
    sections: list[Section] = []
    for number, line in (each for block in line_blocks(path) for each in block.numbered()):
        words = line.lower().split()
        if not words or words[0].startswith(("%", "*network")):
            continue
        if not sections and not re.fullmatch(r"\*vertices( \d{1,18}){1,2}", " ".join(words), re.A):
            raise unexpected(path, number, line, "`*Vertices` and their number")
        if not words[0].startswith("*"):
            sections[-1].lines.append((number, line))
        elif sections and words[0] not in EDGES:
            raise InputError(
                f"{path}, line {number}: snimpi reads no {line.split()[0]} here.\n"
                "Save the network alone, with its edges under *Arcs or *Edges."
            )
        else:
            sections.append(Section(words))
    if not sections:
        raise InputError(f"{path} holds no graph. Check that it is the right file, and whole.")
    report_unused(path, ["the relations' names"] * any(each.heading[1:] for each in sections[1:]))
    return [sections[0], *(each for each in sections[1:] if each.lines)]


def _edge_lines(path: Path, section: Section, nodes: int, directed: bool) -> list[str]:
    """Return a line for each edge. Among arcs, an undirected edge has one for each direction."""
    kind, lines = section.heading[0], []
    for number, line in section.lines:
        words = line.split()
        count = len(words) if kind.endswith("list") else 2
        ends, weight = whole_numbers(" ".join(words[:count])), "".join(words[count : count + 1])
        if len(ends) < count or min(ends) < 1 or max(ends) > nodes:
            raise unexpected(path, number, line, f"vertices from 1 to {nodes}")
        if weight and not WEIGHT.fullmatch(weight):
            raise unexpected(path, number, line, "two vertices and a weight such as 1.5")
        lines += [f"{ends[0]} {end} {weight}" for end in ends[1:]]
        if directed and kind.startswith("*edges"):
            lines += [f"{end} {ends[0]} {weight}" for end in ends[1:]]
    return lines
