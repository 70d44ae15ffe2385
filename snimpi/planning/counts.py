"""A graph that is known only by its counts."""

import math
from dataclasses import dataclass, replace
from typing import Any

from snimpi.errors import InputError
from snimpi.graph.store.manifest import Contents
from snimpi.options import Options, flag, option


@dataclass(frozen=True, kw_only=True)
class Counts(Options):
    nodes: float | None = option(None, "nodes, such as 2.4e6", least=1, most=1e13)
    edges: float | None = option(None, "edges; an undirected one counts twice", least=0, most=1e16)
    features: int | None = option(None, "features of a node", least=0, most=2**28)
    feature_entries: float | None = option(None, "non-zero features (default: all)", least=0)
    classes: int | None = option(None, "classes or targets (default: 40)", least=1, most=2**28)
    train_nodes: float | None = option(None, "training nodes (default: 60%)", least=1)

    def filled(self) -> "Counts":
        if not self.nodes or self.edges is None or self.features is None:
            absent = (n for n in ("nodes", "edges", "features") if getattr(self, n) is None)
            raise InputError(
                f"A plan from counts also needs {', '.join(map(flag, absent))}.\n"
                "Or give a partition folder, or the name of a public graph."
            )
        most = {
            "edges": self.nodes * (self.nodes - 1),
            "feature_entries": self.nodes * self.features,
            "train_nodes": self.nodes,
        }
        for name, limit in most.items():
            if (getattr(self, name) or 0) > limit:
                raise InputError(
                    f"{flag(name)} is at most {limit:,.0f} for {self.nodes:,.0f} nodes, "
                    f"not {getattr(self, name):,.0f}."
                )
        return replace(
            self,
            feature_entries=self.feature_entries or most["feature_entries"],
            classes=self.classes or 40,
            train_nodes=self.train_nodes or math.ceil(0.6 * self.nodes),
        )


def _published(*counts: int) -> Counts:
    names = "nodes", "edges", "features", "classes", "train_nodes", "feature_entries"
    return Counts(**dict(zip(names, counts, strict=False)))


# As their publishers count them. Directed edges count twice: partitioning adds their reverses.
PUBLIC = {
    "cora": _published(2_708, 10_556, 1_433, 7, 140, 49_216),
    "citeseer": _published(3_327, 9_104, 3_703, 6, 120, 105_165),
    "pubmed": _published(19_717, 88_648, 500, 3, 60, 988_031),
    "tolokers": _published(11_758, 1_038_000, 10, 2, 5_879),
    "reddit": _published(232_965, 114_615_892, 602, 41, 153_431),
    "flickr": _published(89_250, 899_756, 500, 7, 44_625),
    "yelp": _published(716_847, 13_954_819, 300, 100, 537_635),
    "ogbn-arxiv": _published(169_343, 2 * 1_166_243, 128, 40, 90_941),
    "ogbn-products": _published(2_449_029, 123_718_280, 100, 47, 196_615),
    "ogbn-papers100m": _published(111_059_956, 2 * 1_615_685_872, 128, 172, 1_207_179),
    "igb-small": _published(1_000_000, 2 * 12_070_502, 1_024, 19, 600_000),
    "igb-medium": _published(10_000_000, 2 * 120_077_694, 1_024, 19, 6_000_000),
}


def unpartitioned(counts: Counts) -> Contents:
    """Return a one-part manifest with these counts. Fields that a plan ignores are empty."""
    fields: dict[str, Any] = {name: round(value) for name, value in vars(counts.filled()).items()}
    fields |= dict.fromkeys(["directed", "weighted", "multilabel"], False)
    fields |= dict.fromkeys(["fingerprint", "identity", "source", "method"], "")
    fields |= dict.fromkeys(["valid_nodes", "test_nodes", "unlabelled"], 0)
    fields |= dict.fromkeys(["duplicates", "loops", "isolated"], 0)
    return Contents(
        **fields,
        parts=1,
        label_names=[],
        sparse_features=4 * fields["feature_entries"] < fields["nodes"] * fields["features"],
        part_rows=[fields["nodes"]],
        part_edges=[fields["edges"]],
        part_feature_entries=[fields["feature_entries"]],
        part_cut_edges=[0],
        part_halo_rows=[0],
        part_sent_rows=[0],
    )
