"""Projects an epoch's time and a rank's memory under each policy."""

import itertools
import math
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from snimpi.errors import InputError
from snimpi.graph import read_manifest
from snimpi.graph.store.manifest import Contents
from snimpi.halo.harm_check import CODING_COST
from snimpi.halo.options import Choice, PolicyOptions
from snimpi.halo.placement.choice import MEMORY_SHARE, by_hand
from snimpi.halo.policies import CODED, DEFAULT, POLICIES, REFERENCE
from snimpi.planning.memory import memory_of
from snimpi.planning.models import ModelCost, cost_of
from snimpi.planning.options import GIGA, PlanOptions
from snimpi.planning.sampled_step import project_step
from snimpi.planning.workload import FLOAT, Workload, workloads
from snimpi.training.memory import GIB

MOST_RANKS = 1024
MARGIN = 1.15  # by which a projected peak may be too low
FORECAST_PASSES = 4  # over the rows that a rank forecasts itself: their history, and the result
SPILL_PASSES = 5  # over the spilled rows in an epoch, from capped CPU runs on products-like
PCIE_GBS = 25  # assumed, for the rows that spill from a GPU
_AT_DEFAULTS = [PolicyOptions(halo=name).choices() for name in POLICIES]
_OF_AUTO = [PolicyOptions(halo=name).choices() for name in (REFERENCE, CODED)]
Choices = tuple[Choice, Choice]


@dataclass(frozen=True)
class Projection:
    """The slowest rank's epoch, and the largest rank's memory."""

    seconds: float
    waiting_seconds: float
    halo_bytes: float  # that the rank sends in an epoch
    memory_bytes: float  # of its device; under a cap, the least that would do
    host_bytes: float  # with a checkpoint's copies, and what spills from a GPU
    fits: bool
    policy: str
    placement: str


def project(
    graph: Path | Contents,
    options: PlanOptions,
    ranks: int,
    *,
    capped: bool = False,
    others: bool = True,
) -> dict[str, Projection]:
    """Project the chosen policy, and the `others` at defaults. `capped` lets rows spill."""
    contents = graph if isinstance(graph, Contents) else read_manifest(graph)
    plain = replace(cost_of(contents, options, ranks), placement=by_hand(options))
    _refuse_unknown(graph if isinstance(graph, Path) else "The graph", plain)
    loads = _largest(workloads(contents, ranks, options.cut_share))
    placed, projections = _placed(plain, loads, capped), {}
    for choices in [*(_AT_DEFAULTS if others else _OF_AUTO), options.choices()]:
        policies, name = [each.policy for each in choices], choices[0].name
        dear = plain.routes.nodes > 1 or any(each.saves_every_byte for each in policies)
        cost = placed if dear and all(each.takes_any_route for each in policies) else plain
        lasting = options.batches != "neighbours" or name == REFERENCE
        if lasting and plain.takes(policies[0]):
            projections[name] = _projection(cost, loads, choices, capped)
    exact, coded = projections[REFERENCE], projections.get(CODED)
    slow = exact.waiting_seconds >= CODING_COST * (exact.seconds - exact.waiting_seconds)
    codes = coded and coded.fits and slow and plain.routes.nodes > 1
    return projections | {DEFAULT: coded if coded and codes else exact}


def _refuse_unknown(graph: object, cost: ModelCost) -> None:
    contents, options, ranks = cost.contents, cost.options, cost.ranks
    if not cost.config.widths[0] or not (contents.classes or options.links):
        raise InputError(
            f"{graph} has no features or no labels, so its model's size is unknown.\n"
            "Give --embedding N for learned rows, or --task link."
        )
    if not 1 <= ranks <= MOST_RANKS:
        raise InputError(f"--ranks takes whole numbers from 1 to {MOST_RANKS}, not {ranks}.")
    if contents.parts == 1 < ranks and options.cut_share is None:
        raise InputError(
            f"{graph} has one part, and so no halo to project from.\n"
            "Partition it into several, or give --cut-share typical."
        )
    if refused := [each.name for each in options.choices() if not cost.takes(each.policy)]:
        raise InputError(f"--model {options.model} does not take the policy {refused[0]}.")


def _largest(loads: list[Workload]) -> list[Workload]:
    """Return the workloads that have the most of any count."""
    columns = zip(*map(astuple, loads), strict=True)
    return [*dict.fromkeys(loads[column.index(max(column))] for column in columns)]


def _placed(plain: ModelCost, loads: list[Workload], capped: bool) -> ModelCost:
    """Settle what is left to `auto`: for the shortest exact epoch, on one node the fewest bytes."""
    options, given, alone = plain.options, plain.placement, plain.routes.nodes == 1
    whole = options.batches in ("whole", "auto") or options.correct_every
    if plain.ranks == 1 or not whole or not plain.model.takes_layouts:
        return plain
    lays_out = options.layout == "auto" and not plain.attends
    caches = options.cache == "auto" and not capped and not plain.config.learns_inputs
    costs = [
        replace(plain, placement=replace(each, layout=layout, relay=relay))
        for each, layout, relay in itertools.product(
            [given, *[replace(given, cache=1, cache_near=alone)] * caches],
            [given.layout, *["grid"] * lays_out],
            [given.relay, *[True] * (options.relay is None)],
        )
    ]

    def price(cost: ModelCost) -> float:
        epoch = _projection(cost, loads, _OF_AUTO[0], capped)
        room = MEMORY_SHARE * (options.memory_gib or math.inf) * GIB
        if cost.placement.cache > given.cache and epoch.memory_bytes > room:
            return math.inf
        return epoch.halo_bytes if alone else epoch.seconds

    return min(costs, key=price) if costs[1:] else plain


def _projection(
    cost: ModelCost, loads: list[Workload], choices: Choices, capped: bool
) -> Projection:
    options = cost.options
    if options.batches == "neighbours":
        step = project_step(cost)
        seconds, waiting, sent = (
            step.steps * each for each in (step.seconds, step.waiting_seconds, step.halo_bytes)
        )
    else:
        seconds, waiting, sent = max(_epoch(cost, load, choices) for load in loads)
    memory = max(memory_of(cost, load, choices, capped=capped) for load in loads)
    seconds += (
        SPILL_PASSES * memory.spilled / GIGA / (PCIE_GBS if options.gpu else options.memory_gbs)
    )
    fits = MARGIN * (memory.peak if options.gpu else memory.host) <= (
        (options.memory_gib or math.inf) * GIB
    )
    chosen = choices[0].name, cost.routes.name
    return Projection(seconds, waiting, sent, memory.peak, memory.host, fits, *chosen)


def _epoch(model: ModelCost, whole: Workload, choices: Choices) -> tuple[float, float, float]:
    """Return a whole-graph epoch's seconds, those of them that it waits, and the bytes sent."""
    options, ranks = model.options, model.ranks
    memory, latency = options.memory_gbs * GIGA, options.latency_us / 1e6
    computing = model.dense_flops(whole) / options.dense_gflops / GIGA
    for width, load in model.hops(whole):
        computing += _aggregation(load, model.value_bytes * width, 1, 0, options)[0]
    sent = 2 * options.links * FLOAT * model.config.widths[-1] * model.scored(whole).sent_rows
    far = model.routes.far_share * sent
    waiting = model.summing_seconds() + model.sending_seconds(far, sent - far)
    on_link_later = forecast = 0.0
    for exchange in model.exchanges(whole):
        choice, stored = choices[exchange.role.backward], model.value_bytes * exchange.width
        row = stored if choice.name == REFERENCE else FLOAT * exchange.width
        each = choice.policy.cost(choice.settings, exchange.width, exchange.role)
        load, lossy = exchange.load, model.lossy_share(exchange, choice)
        edges = lossy * each.edges + 1 - lossy
        local, halo = _aggregation(load, stored, exchange.edge_share, edges, options)
        passes = lossy * each.passes * row + (1 - lossy) * stored
        computing += local + halo + passes * load.sent_rows / memory
        computing += lossy * each.flops * load.halo_rows / options.dense_gflops / GIGA
        coded, exact = lossy * each.size * row, (1 - lossy) * stored  # for each row
        most, far = max(load.sent_rows, load.halo_rows), bool(exchange.far_share) * coded
        transfer = model.sending_seconds(most * far, most * (coded + exact - far))
        transfer += latency * min(ranks - 1, load.halo_rows)
        on_link_later += transfer if each.late else 0
        waiting += 0 if each.late else each.sends * max(0, transfer - local)
        forecast += lossy * each.forecast * row * load.halo_rows
        sent += (each.sends * coded + exact) * load.sent_rows
    sharers = min(ranks, options.ranks_per_dpu or options.ranks_per_node)
    on_dpu = forecast * sharers / options.dpu_gbs / GIGA if options.dpu_gbs else 0
    computing += 0 if options.dpu_gbs else FORECAST_PASSES * forecast / memory
    seconds = max(computing + waiting, on_link_later, on_dpu)
    return seconds, seconds - computing, sent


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
