"""Hashes that tell whether two graphs, or two splits of one, are the same."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from snimpi.graph.source import SPLITS, Split


def digest(blocks: Iterable[Any]) -> str:
    """Return a hash of a matrix that does not depend on where its blocks end."""
    hashes = [hashlib.sha256() for _ in range(3)]
    for block in blocks:
        pieces = [block]
        if isinstance(block, csr_array):
            pieces = [block.data, np.diff(block.indptr).astype(int), block.indices.astype(int)]
        for each, piece in zip(hashes, pieces, strict=False):
            each.update(np.ascontiguousarray(piece).data)
    return "".join(each.hexdigest() for each in hashes)


def split_facts(masks: Split, digests: list[str], label_names: list[Any]) -> dict[str, Any]:
    """Return a manifest's fields for one split of the graph that has these `digests`."""
    hashed = [*digests, *(digest([masks[key]]) for key in SPLITS), json.dumps(label_names)]
    fingerprint = hashlib.sha256(" ".join(hashed).encode()).hexdigest()[:32]
    return {f"{key}_nodes": int(masks[key].sum()) for key in SPLITS} | {"fingerprint": fingerprint}
