"""A rank's peak memory: the largest of its set-up, its steps and its last scoring.

The constants were fitted to runs on the CPU, and for a GPU's arrays to runs on CuPy's stand-in.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from snimpi.backends.cpu.panels import PANEL_BYTES, PANELS_FROM_READS
from snimpi.halo.options import Choice
from snimpi.models.features import stay_sparse
from snimpi.models.graph import COLUMNS_AT_ONCE
from snimpi.planning.models import ModelCost, SlicedCost
from snimpi.planning.options import PlanOptions
from snimpi.planning.workload import FLOAT, PlannedExchange, Workload
from snimpi.training.memory import ATTENTION_OPERANDS, GIB, SCORING_COPIES, WORKING_BYTES

PROCESS_BYTES = 125 << 20  # Python, NumPy, SciPy, HDF5 and MPI
CUDA_BYTES = 2 * GIB  # assumed for the context, cuBLAS and NCCL, on the GPU and on the host alike
CAP_SHARE = 0.95  # of a rank's memory, so that the system does not end a run that keeps its cap

# Bytes for each edge of a rank.
EDGE, SETUP_EDGE = 6, 14  # in the pattern that all routes share, and more while they are built
ATTENTION_EDGE, SLICED_EDGE, CACHED_EDGE = 30, 12, 16  # in those layers' own copies
CUT_EDGE, GPU_CUT_EDGE = 64, 32  # in the routes of training, validation and test
MOVED_EDGE = 24  # for each cut edge, in the routes of a layout
HOLDING_OUT_EDGE, LINK_EDGE = 175, 100  # while the edges are divided into splits, and afterwards
SCORED_EDGE = 20  # while a step on links scores them
GPU_ROW = 250  # in the tasks into which a GPU's matrices are divided

LEARNED_COPIES = 4  # the rows, their gradient and two moments
BEST_COPIES, SAVED_COPIES = 2, 3  # of them on the host: always, and during a checkpoint
GATHERED_COPIES = 2  # of all ranks' learned rows, from which rank 0 writes the model
LINK_COPIES = 4  # of the output rows and the fetched ones, with their gradients and messages
CACHED_BUFFERS = 4  # of a cached row, at the hidden width
INFERENCE_BUFFERS = 3
CAPPED_MESSAGES = 1.6  # a cap sets aside more than the messages take


class Memory(NamedTuple):
    peak: float  # of the rank's device; under a cap, the least that would do
    host: float  # with a checkpoint's copies, and the rows that spill from a GPU
    spilled: float


def cap_gib(options: PlanOptions) -> float:
    """Return the `--memory-gib` of `train` that uses a rank's memory up."""
    gib = CAP_SHARE * (options.memory_gib or math.inf) - bool(options.gpu) * CUDA_BYTES / GIB
    return float(f"{max(gib, 0.01):.3g}")


def memory_of(
    cost: ModelCost, load: Workload, choices: tuple[Choice, Choice], *, capped: bool = False
) -> Memory:
    rank, gpu, links = _Rank(cost, load), bool(cost.options.gpu), cost.options.links
    kept, rows = rank.kept(choices), rank.sampled_steps
    rows = max(rows, rank.whole_step(lossy=bool(kept)))
    lasting = rank.edges(on_gpu=gpu) + rank.messages + kept + LEARNED_COPIES * rank.learned
    best = rank.learned * (BEST_COPIES + GATHERED_COPIES * cost.contents.nodes / max(1, load.rows))
    lasting += CUDA_BYTES if gpu else PROCESS_BYTES + best + links * LINK_EDGE * load.edges
    reserve = rank.messages * (CAPPED_MESSAGES * (FLOAT / rank.value if kept else 1) - 1)
    training = lasting + (WORKING_BYTES + rank.operands + reserve if capped else rows)
    room = cap_gib(cost.options) * GIB + gpu * CUDA_BYTES
    spilled = min(rows, max(0, lasting + rows - room)) if capped else 0

    building = rank.edges(on_gpu=False) + (SETUP_EDGE + links * LINK_EDGE) * load.edges
    holding_out = links * HOLDING_OUT_EDGE * load.edges + rank.features
    setup = PROCESS_BYTES + max(holding_out, building + rank.first_aggregation)
    saved = kept + SAVED_COPIES * rank.learned
    if not gpu:
        return Memory(max(setup, training), max(setup, training + saved), spilled)
    uploading = CUDA_BYTES + rank.edges(on_gpu=True) + rank.first_aggregation
    host = CUDA_BYTES + setup + best + saved + spilled
    return Memory(training if capped else max(uploading, training), host, spilled)


@dataclass(frozen=True)
class _Rank:
    """The sizes of what one rank holds, in bytes."""

    cost: ModelCost
    load: Workload

    @property
    def value(self) -> int:
        """On a GPU, attention keeps its rows in float32, whatever the precision."""
        return FLOAT if self.cost.attends and self.cost.options.gpu else self.cost.value_bytes

    def edges(self, *, on_gpu: bool) -> float:
        cost, graph, load = self.cost, self.cost.contents, self.load
        each = (EDGE + FLOAT * graph.weighted) * (1 + graph.directed)
        if isinstance(cost, SlicedCost):
            return max(each, SLICED_EDGE) * (graph.edges + graph.nodes)
        each = max(each, cost.attends * ATTENTION_EDGE) + bool(cost.cached_rows(load)) * CACHED_EDGE
        cut = (GPU_CUT_EDGE if on_gpu else CUT_EDGE) + cost.routes.moves_edges * MOVED_EDGE
        return each * load.edges + cut * load.cut_edges + on_gpu * GPU_ROW * load.rows

    @cached_property
    def _streams(self) -> list[PlannedExchange]:
        return self.cost.exchanges(self.load)

    @property
    def messages(self) -> float:
        """The widest stream's buffers. A layout's partial sums have one of their own."""
        if isinstance(self.cost, SlicedCost):
            return 4 * FLOAT * self.cost.width * self.cost.contents.nodes
        sent = 1 + self.cost.routes.moves_edges / 2
        sizes = (
            e.width * (1.5 * e.load.halo_rows + sent * e.load.sent_rows) for e in self._streams
        )
        return (FLOAT if self.cost.attends else self.value) * max(sizes, default=0)

    def kept(self, choices: tuple[Choice, Choice]) -> float:
        """Return the size of the policies' copies."""
        values = 0.0
        for each in self._streams:
            choice = choices[each.role.backward]
            copies = choice.policy.cost(choice.settings, each.width, each.role).kept
            values += (
                copies * each.width * each.load.halo_rows * self.cost.lossy_share(each, choice)
            )
        return FLOAT * values

    @property
    def learned(self) -> float:
        config = self.cost.config
        return FLOAT * config.widths[0] * self.load.rows * bool(config.learned_types)

    @property
    def feature_row(self) -> float:
        """A row's features, or their sum. Sparse features are kept with their transpose."""
        cost, graph = self.cost, self.cost.contents
        copies = 1 + bool(cost.config.input_dropout)
        if cost.model.only_learned_rows:
            return 0
        if not cost.aggregates_once and stay_sparse(graph, cost.options.normalize):
            return copies * 4 * FLOAT * graph.feature_entries / graph.nodes
        return (cost.products(0) if cost.aggregates_once else copies) * self.value * graph.features

    @property
    def features(self) -> float:
        return self.feature_row * (self.load.rows + self.cost.cached_rows(self.load))

    @property
    def first_aggregation(self) -> float:
        """The peak of the set-up, while the part's features are there beside their sums."""
        cost, load, width = self.cost, self.load, self.cost.contents.features
        if not cost.aggregates_once:
            return self.features
        row = (FLOAT + self.value) * (width + (width > COLUMNS_AT_ONCE) * COLUMNS_AT_ONCE)
        halo = self.value * min(width, COLUMNS_AT_ONCE) * (1.5 * load.halo_rows + load.sent_rows)
        cached = cost.cached_rows(load)
        joining = (
            bool(cached) * width * (FLOAT * load.rows + self.value * (3 * load.rows + 2 * cached))
        )
        return max(load.rows * row + halo, joining)

    def _activations(self, buffers: float) -> float:
        """Narrow logits fit into buffers that lie idle. The CPU's SpMM may copy a panel."""
        hidden, outputs = self.cost.options.hidden, self.cost.config.widths[-1]
        dense = self.load.local_edges > PANELS_FROM_READS * self.load.rows
        panel = PANEL_BYTES if dense and not self.cost.options.gpu else 0
        return self.value * buffers * hidden + panel + FLOAT * max(0, 2 * outputs - hidden)

    @property
    def _buffers(self) -> int:
        config, model = self.cost.config, self.cost.model
        if model.only_learned_rows:
            return INFERENCE_BUFFERS
        return config.layers + 1 + model.has_root + config.layer_norm * (config.layers - 1)

    def whole_step(self, *, lossy: bool) -> float:
        """A `lossy` policy is also offered a layer's rows before their activation."""
        cost, load, options = self.cost, self.load, self.cost.options
        if options.batches == "neighbours":
            return 0
        size = self.features + load.rows * self._activations(self._buffers)
        size += (
            cost.cached_rows(load)
            * min(self._buffers, CACHED_BUFFERS)
            * self.value
            * options.hidden
        )
        size += lossy * self.value * options.hidden * load.rows
        saved = sum(cost.config.widths[index + 1] for index in cost.config.graph_layers)
        size += cost.attends * saved * (self.value * load.rows + FLOAT * load.halo_rows)
        scored = cost.scored(load)
        size += options.links * self._pairs(scored.rows + scored.halo_rows, scored.edges)
        return size + (options.batches == "auto") * self._part

    @property
    def _part(self) -> float:
        """What a sampler keeps of the part: its edges, and the features beside their sums."""
        cost, on_host = self.cost, not self.cost.options.gpu
        copies = (not on_host or self.value != FLOAT) - cost.model.has_root
        row = (
            cost.aggregates_once * cost.contents.features * (on_host * FLOAT + copies * self.value)
        )
        return on_host * 4 * self.load.edges + row * self.load.rows

    @property
    def sampled_steps(self) -> float:
        """The largest of a step, the completion of the first aggregation, and exact inference."""
        cost, load, widths = self.cost, self.load, self.cost.config.widths
        if cost.options.batches not in ("neighbours", "auto") or not cost.model.takes_batches:
            return 0
        blocks = cost.blocks
        values = sum(block.sources * width for block, width in zip(blocks, widths, strict=False))
        step = self.value * (values + 2 * blocks[0].targets * widths[1]) / cost.ranks
        step += cost.options.links * self._pairs(blocks[-1].targets / cost.ranks, 0)
        sums = cost.aggregates_once * self.value * widths[0] * (2 * load.rows + 3 * load.halo_rows)
        # The pool lends some of the buffers of the larger to the smaller.
        less, more = sorted([step, load.rows * self._activations(INFERENCE_BUFFERS)])
        ranking = cost.options.links * self._pairs(load.rows + load.halo_rows, 0) / 2
        return self._part + max(sums - self.messages, self.features + more + less / 2 + ranking)

    def _pairs(self, rows: float, edges: float) -> float:
        return LINK_COPIES * FLOAT * self.cost.config.widths[-1] * rows + SCORED_EDGE * edges

    @property
    def operands(self) -> float:
        """The rows that must be in memory at one time, even under a cap."""
        config, copies = self.cost.config, ATTENTION_OPERANDS if self.cost.attends else 1
        widest = max(copies * max(config.widths[1:]), SCORING_COPIES * config.widths[-1])
        return FLOAT * self.load.rows * widest
