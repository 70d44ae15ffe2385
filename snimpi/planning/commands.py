"""The shell commands that submit a planned job to Slurm. Every word of the user's is quoted."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from snimpi.graph.partitioning.costs import partitioning_cost
from snimpi.graph.partitioning.partitioners import METIS_BYTES_PER_ENTRY
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.store.manifest import Contents
from snimpi.options import flag
from snimpi.planning.options import PlanOptions
from snimpi.planning.projection import Projection
from snimpi.tasks.links.options import OF_A_PARTITION
from snimpi.training.memory import GIB

HEADROOM, SPARE_BYTES = 1.5, GIB // 2  # by which a task asks for more memory than is projected
METIS_BYTES = 16 * GIB  # that one task may take to partition a graph by METIS
TASK_SECONDS = 900  # that the partitioning job should not pass
PATIENCE = 4  # its time limit, over the sum of those seconds and its own
READING = {field.name for field in fields(PartitionOptions)} - {"seed", "split_index"}


@dataclass(frozen=True)
class Paths:
    """Where a job's graph and run lie. Without a partition, the graph is a source or a download."""

    name: str
    partition: Path | None = None
    source: Path | None = None
    public: bool = False


@dataclass(frozen=True)
class Partitioning:
    tasks: int
    seconds: float
    memory_bytes: float  # of a task
    disk_bytes: float

    @classmethod
    def of(cls, graph: Contents, parts: int) -> "Partitioning":
        """Take the fewest tasks that suffice. One alone uses METIS, so it needs room for that."""
        metis = METIS_BYTES_PER_ENTRY * (graph.edges + graph.nodes) * (parts > 1)
        width = math.ceil(min(graph.features, 2 * graph.feature_entries / graph.nodes))
        for tasks in (each for each in range(1, parts + 1) if parts % each == 0):
            cost = partitioning_cost(graph.nodes, graph.edges, width, tasks)
            memory = cost.memory + metis * (tasks == 1)
            if cost.seconds <= TASK_SECONDS and (tasks > 1 or metis <= METIS_BYTES):
                break
        return cls(tasks, cost.seconds, memory, cost.disk)


def flags_of(settings: Mapping[str, Any]) -> list[str]:
    """Return the words that give these settings to a command."""
    words = []
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif isinstance(value, list):
            words += [flag(name), *map(str, value)]
        else:  # a value that begins with a dash would be taken for a flag
            words += (
                [f"{flag(name)}={value}"] if str(value)[:1] == "-" else [flag(name), str(value)]
            )
    return words


def commands(
    paths: Paths,
    job: Partitioning | None,
    options: PlanOptions,
    ranks: int,
    settings: Mapping[str, Any],
    projection: Projection,
) -> list[str]:
    """Return lines of bash that submit the partitioning `job`, if any, and then the training."""
    lines, sbatch = ["snimpi templates"], "sbatch"
    graph = _word(paths.partition or Path("partitions", f"{paths.name}-{ranks}"))
    if job:
        source = _word(paths.source) if paths.source else '"$source"' if paths.public else "SOURCE"
        if paths.public and not paths.source:
            lines.append(f"source=$(snimpi fetch {shlex.quote(paths.name)} | tail -n 1)")
        reading = {name: value for name, value in settings.items() if name in READING}
        minutes = math.ceil(PATIENCE * (job.seconds + TASK_SECONDS) / 60)
        asked = f"--ntasks={job.tasks} --cpus-per-task=1 --time={minutes}"
        asked += f" --mem-per-cpu={_size(HEADROOM * job.memory_bytes + SPARE_BYTES)}"
        words = " ".join([source, str(ranks), graph, *map(shlex.quote, flags_of(reading))])
        lines.append(f"job=$(sbatch --parsable {asked} jobs/slurm/partition.sbatch {words})")
        sbatch += ' --dependency="afterok:${job%%;*}" --kill-on-invalid-dep=yes'
    read = (READING if job else {"task"}) - set(OF_A_PARTITION if options.links else ())
    taken = {name: value for name, value in settings.items() if name not in read}
    per_node = min(ranks, options.ranks_per_node)
    memory = HEADROOM * projection.host_bytes + SPARE_BYTES
    size = f"--nodes={math.ceil(ranks / per_node)} --ntasks={ranks} --ntasks-per-node={per_node}"
    if options.gpu:
        size += f" --gpus-per-node={per_node} --mem={_size(per_node * memory)}"
    else:
        memory = options.memory_gib * GIB if options.memory_gib else memory
        size += f" --mem-per-cpu={_size(memory / options.cores)}"
    template = f"jobs/slurm/train-{'gpu' if options.gpu else 'cpu'}.sbatch"
    run, flags = _word(Path("runs", paths.name)), shlex.join(flags_of(taken))
    last = f"{sbatch} {size} --cpus-per-task={options.cores} {template} {graph} {run} {flags}"
    return [*lines, last.rstrip()]


def _word(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def _size(size: float) -> str:
    return f"{math.ceil(size / GIB)}G" if size > 10 * GIB else f"{math.ceil(size / 2**20)}M"
