"""Projects an epoch's time and a rank's memory under each policy, and recommends one."""

import math
from dataclasses import dataclass
from pathlib import Path

from snimpi.errors import InputError
from snimpi.graph import read_manifest
from snimpi.graph.store.manifest import Contents
from snimpi.halo.harm_check import CODING_COST
from snimpi.halo.options import Choice, PolicyOptions
from snimpi.halo.policies import CODED, DEFAULT, POLICIES, REFERENCE
from snimpi.planning.models import ModelCost, cost_of
from snimpi.planning.rates import GIGA, PlanOptions
from snimpi.planning.workload import FLOAT, Workload, workloads

MOST_RANKS = 1024
PAYLOAD_SHARE = 0.95  # of a link's nominal rate, after headers
_AT_DEFAULTS = [PolicyOptions(halo=name) for name in POLICIES]


@dataclass(frozen=True)
class Projection:
    seconds: float
    waiting_seconds: float
    halo_bytes: float  # that the rank sends in an epoch
    memory_bytes: float


def project(graph: Path | Contents, options: PlanOptions, ranks: int) -> dict[str, Projection]:
    """Project the slowest rank's epoch under the chosen policy, and the others at defaults."""
    contents = graph if isinstance(graph, Contents) else read_manifest(graph)
    if not contents.features or not contents.classes:
        raise InputError(f"{graph} has no features or no labels, so its model's size is unknown.")
    if not 1 <= ranks <= MOST_RANKS:
        raise InputError(f"--ranks takes whole numbers from 1 to {MOST_RANKS}, not {ranks}.")
    if contents.parts == 1 < ranks and options.cut_share is None:
        raise InputError(
            f"{graph} has one part, and so no halo to project from.\n"
            "Partition it into several, or give --cut-share typical."
        )
    model = cost_of(options.model)(contents, options, ranks, options.precision, not options.gpu)
    if refused := [each.name for each in options.choices() if not model.takes(each.policy)]:
        raise InputError(f"--model {options.model} does not take the policy {refused[0]}.")
    own = workloads(contents, ranks, options.cut_share)
    policies = [each.choices() for each in [*_AT_DEFAULTS, options]]
    chosen = {each[0].name: each for each in policies if model.takes(each[0].policy)}
    projections = {
        name: max(
            (_epoch(model, load, ranks, choices, options) for load in own),
            key=lambda each: each.seconds,
        )
        for name, choices in chosen.items()
    }
    return projections | {DEFAULT: projections[expected_choice(projections)]}


def expected_choice(projections: dict[str, Projection]) -> str:
    """Return the policy that `auto` would choose, by its own rule."""
    exact = projections[REFERENCE]
    keeps_up = exact.waiting_seconds < CODING_COST * (exact.seconds - exact.waiting_seconds)
    return REFERENCE if keeps_up else CODED


def recommend(projections: dict[str, Projection], options: PlanOptions) -> str | None:
    """Return `auto` if it fits in memory; else `exact`, which keeps no rows, if that fits."""
    limit = (options.memory_gib or math.inf) * 2**30
    return next((p for p in (DEFAULT, REFERENCE) if projections[p].memory_bytes <= limit), None)


def _epoch(
    model: ModelCost,
    whole: Workload,
    ranks: int,
    choices: tuple[Choice, Choice],
    options: PlanOptions,
) -> Projection:
    link = PAYLOAD_SHARE * options.link_gbps * GIGA / 8
    latency = options.latency_us / 1e6
    computing = model.dense_flops(whole) / options.dense_gflops / GIGA
    waiting = 2 * (math.log2(ranks) * latency + (1 - 1 / ranks) * FLOAT * model.weights() / link)
    for width, load in model.hops():
        computing += _aggregation(load, model.value_bytes * width, 1, 0, options)[0]
    dpu = options.dpu_gbs * GIGA / min(ranks, options.ranks_per_dpu)
    sent = on_link_later = on_predictor = 0.0
    for exchange in model.exchanges(whole):
        choice, stored = choices[exchange.role.backward], model.value_bytes * exchange.width
        row = stored if choice.name == REFERENCE else FLOAT * exchange.width
        each = choice.policy.cost(choice.settings, exchange.width, exchange.role)
        load = exchange.load
        local, halo = _aggregation(load, stored, exchange.edge_share, each.edges, options)
        computing += local + halo + each.passes * row * load.sent_rows / options.memory_gbs / GIGA
        computing += each.flops * load.halo_rows / options.dense_gflops / GIGA
        size = each.size * row * max(load.sent_rows, load.halo_rows)
        transfer = size / link + latency * min(ranks - 1, load.halo_rows)
        on_link_later += transfer if each.late else 0
        waiting += 0 if each.late else each.sends * max(0, transfer - local)
        on_predictor += each.forecast * row * load.halo_rows / dpu
        sent += each.sends * each.size * row * load.sent_rows
    seconds = max(computing + waiting, on_link_later, on_predictor)
    return Projection(seconds, seconds - computing, sent, model.memory_bytes(whole, choices))


def _aggregation(
    load: Workload, row: int, edge_share: float, cut_share: float, options: PlanOptions
) -> tuple[float, float]:
    """Return the seconds of the local SpMM and of the halo's, for rows of `row` bytes."""
    # Every row that goes in or comes out passes through memory once; edges then find it cached.
    # Near-memory processors get and return the same rows as packed transfers.
    near = options.near_memory_gbs
    per_edge = row * edge_share / GIGA / (near or options.spmm_gbs)
    per_row = row / GIGA / (options.near_memory_link_gbs if near else options.memory_gbs)
    local = per_edge * load.local_edges + per_row * 2 * load.rows
    halo = per_edge * load.cut_edges + per_row * (load.halo_rows + load.rows)
    return local, cut_share * halo if load.cut_edges else 0
