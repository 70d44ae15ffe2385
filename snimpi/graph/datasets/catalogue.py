"""The public graphs that `snimpi fetch` knows."""
# ruff: noqa: E501

from typing import NamedTuple


class Download(NamedTuple):
    address: str
    files: dict[str, str | None]  # each one's SHA-256 from a real copy, or its publisher's MD5


_PLANETOID = "https://github.com/kimiyoung/planetoid/raw/master/data"
_PLANETOID_ENDS = ("allx", "ally", "graph", "test.index", "tx", "ty", "x", "y")
_DGL = "https://data.dgl.ai/dataset"
_OGB = "https://snap.stanford.edu/ogb/data/nodeproppred"
_IGB = "https://igb-public-awsopen.s3.amazonaws.com/igb-homogeneous"

CATALOGUE = {
    "cora": Download(
        _PLANETOID,
        {
            "ind.cora.allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
            "ind.cora.ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
            "ind.cora.graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
            "ind.cora.test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
            "ind.cora.tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
            "ind.cora.ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
            "ind.cora.x": "23cfa55d91c6f624233f5eb7b6e3f141f1bd2b2ae39608a63cf5d084bb27baab",
            "ind.cora.y": "94465c14eb53e04ca262198dcbb2521ee8af60fb3f3d546cd6ca24a511b0e7d1",
        },
    ),
    "citeseer": Download(
        _PLANETOID,
        {
            "ind.citeseer.allx": "2ac30345d95c9ec933a817ee0bdd6a5f077f8c184a20e696910192d534414668",
            "ind.citeseer.ally": "f704b2d986dde6c2669934de1f3ae5696a6cf9455c0f6b2646a2d135ea0a1c95",
            "ind.citeseer.graph": "d79a4ef9d3e7169aee8946145f6b7306e35bc79bffad26346cfb94e10e9912a7",
            "ind.citeseer.test.index": "2af990671580b6b2df5d158d1038f8292e30c9cd821b5453f399659b25b723d4",
            "ind.citeseer.tx": "539a8906a2da97628d212f2fdd668c109a8b3f0d36574b59e5d3fd5b5303da21",
            "ind.citeseer.ty": "55e5bd1ba1e733a04598753ad1a8d57957f4b8f89e74519f41f4f4938767e4ce",
            "ind.citeseer.x": "d20de19150741e555de0ed037195630fc194114ebc7fd72ced62810148aa22f6",
            "ind.citeseer.y": "8ba87e515d8e3ee3cf52f6d2c5b86aa73f11ecad825a808455209ec26cd54924",
        },
    ),
    "pubmed": Download(_PLANETOID, {f"ind.pubmed.{end}": None for end in _PLANETOID_ENDS}),
    "tolokers": Download(
        "https://github.com/yandex-research/heterophilous-graphs/raw/main/data",
        {
            "tolokers.npz": "dacf3ac94cec53d03cd2adb5255c08b33dee1656c33ca8164a464bd9450a1667",
        },
    ),
    "reddit": Download(_DGL, {"reddit.zip": None}),
    "flickr": Download(_DGL, {"flickr.zip": None}),
    "yelp": Download(_DGL, {"yelp.zip": None}),
    "ogbn-arxiv": Download(_OGB, {"arxiv.zip": None}),
    "ogbn-products": Download(_OGB, {"products.zip": None}),
    "ogbn-papers100m": Download(_OGB, {"papers100M-bin.zip": None}),
    "igb-small": Download(
        _IGB, {"igb_homogeneous_small.tar.gz": "md5:6781c699723529902ace0a95cafe6fe4"}
    ),
    "igb-medium": Download(
        _IGB, {"igb_homogeneous_medium.tar.gz": "md5:4640df4ceee46851fd18c0a44ddcc622"}
    ),
}
