"""The split of a graph that has none. A node's set depends only on its id and the seed."""

import hashlib
import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snimpi.graph.settings import PartitionOptions
from snimpi.graph.source import SPLITS, Split
from snimpi.graph.spelling import is_integer

log = logging.getLogger("snimpi")
BOUNDS = (0.6, 0.8)  # between the draws of the train, valid and test sets


def drawn_split(
    known: NDArray[np.bool_], names: NDArray[Any] | None, options: PartitionOptions
) -> Split:
    """Return masks of the labelled nodes. `names` are the user's ids, unless those are indices."""
    count, seed = np.count_nonzero(known), options.split_seed
    if count:
        log.info("No split was given: drew 60/20/20 of the labelled nodes with seed %d.", seed)
    sets = np.full(len(known), -1, np.int8)
    if options.split_by == "order":
        sizes = [count * 3 // 5, count // 5]
        shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(known))
        sets[shuffled] = np.repeat(range(3), [*sizes, count - sum(sizes)])
    else:
        sets[known] = _sets_of(
            _draws(np.flatnonzero(known) if names is None else names[known], seed)
        )
    return {key: sets == at for at, key in enumerate(SPLITS)}


def _sets_of(draws: NDArray[np.float64]) -> NDArray[Any]:
    """Return each draw's set. In a tiny graph, an empty set takes a node from another."""
    sets, count = np.digitize(draws, BOUNDS).astype(np.int8), min(len(draws), len(SPLITS))
    for empty in np.setdiff1d(range(count), sets):
        sizes = np.bincount(sets, minlength=len(SPLITS))
        spare = sizes - (np.arange(len(SPLITS)) < count)
        sets[np.where(sets == spare.argmax(), draws, -1).argmax()] = empty
    return sets


def _draws(ids: NDArray[Any], seed: int) -> NDArray[np.float64]:
    """Return a number from 0 to 1 for each id, by SplitMix64."""
    keys = ids if ids.dtype.kind in "iu" else np.fromiter(map(_key, map(str, ids)), np.uint64)
    bits = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(_key(f"seed {seed}"))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return np.asarray(bits / 2.0**64)


def _key(text: str) -> int:
    """Return 64 bits. An integer is its own key, since one new word turns all ids into text."""
    if is_integer(text) and -(2**63) <= int(text) < 2**64:
        return int(text) % 2**64
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")
