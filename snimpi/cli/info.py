"""`snimpi info`."""

import argparse
import dataclasses
import json
from pathlib import Path

from snimpi.backends.base import PRECISIONS
from snimpi.cli.flags import add_flags, given
from snimpi.cli.output import layouts_text, table
from snimpi.errors import InputError
from snimpi.graph import read_manifest, read_part
from snimpi.graph.limits import in_units
from snimpi.graph.partitioning.partitioners import work
from snimpi.graph.store.describe import summary
from snimpi.graph.store.manifest import Contents, is_partition
from snimpi.graph.store.reading import check_files
from snimpi.halo.options import PolicyOptions
from snimpi.halo.policies import FORECASTING, REFERENCE
from snimpi.options import Options, option
from snimpi.planning.layouts import layout_rows
from snimpi.planning.memory import memory_of
from snimpi.planning.models import ModelCost
from snimpi.planning.options import PlanOptions
from snimpi.planning.workload import workload_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class InfoOptions(Options):
    layers: int = option(3, "of the GCN whose memory is estimated", least=1)
    hidden: int = option(128, "its width", least=1)
    precision: str = option("float32", "of its rows", words=PRECISIONS)
    ranks_per_node: int = option(1, "for the rows that each layout sends between nodes", least=1)
    check: bool = option(False, "read every part and verify its checksums")
    json: bool = option(False, "print JSON")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", type=Path, metavar="GRAPH", help="a partition folder")
    add_flags(parser, InfoOptions, "what to show")


def run(arguments: argparse.Namespace) -> None:
    options, folder = InfoOptions(**given(arguments, InfoOptions)), arguments.graph
    if not is_partition(folder):
        raise InputError(
            f"{folder} is not a partition folder.\n"
            "Make one with `snimpi partition SOURCE --parts K`, which also describes the graph."
        )
    contents = read_manifest(folder)
    check_files(folder)
    for part in range(contents.parts if options.check else 0):
        read_part(folder, part, contents.parts)
    size = PlanOptions(layers=options.layers, hidden=options.hidden, precision=options.precision)
    model = ModelCost(contents, size, contents.parts)
    parts = [_figures(contents, part, model) for part in range(contents.parts)]
    layouts = layout_rows(folder, contents, contents.parts, options.ranks_per_node)
    if options.json:
        fields = dataclasses.asdict(contents).items()
        whole = {
            name: value
            for name, value in fields
            if not name.startswith(("part_", "digests", "lacks_"))
        }
        print(json.dumps(whole | {"per_part": parts, "layout_rows": layouts}, indent=2))
    else:
        print(f"{summary(contents)}\n\n{table([_cells(part) for part in parts])}\n")
        print(f"Bytes: estimated memory of a rank, for a {options.layers} x {options.hidden} GCN.")
        print(layouts_text(layouts), end="")


def _figures(contents: Contents, part: int, model: ModelCost) -> dict[str, int]:
    load = workload_of(contents, part)
    policies = {halo: PolicyOptions(halo=halo).choices() for halo in (REFERENCE, FORECASTING)}
    return {
        "part": part,
        "rows": contents.part_rows[part],
        "edges": contents.part_edges[part],
        "work": work(contents.part_rows[part], contents.part_edges[part]),
        "halo_rows": contents.part_halo_rows[part],
        "sent_rows": contents.part_sent_rows[part],
        **{
            f"{halo}_bytes": round(memory_of(model, load, each).peak)
            for halo, each in policies.items()
        },
    }


def _cells(part: dict[str, int]) -> dict[str, str]:
    return {
        name.replace("_", " "): in_units(value) if name.endswith("bytes") else f"{value:,}"
        for name, value in part.items()
    }
