"""Each fails with one message under a 2 GiB cap, and leaves an earlier partition whole."""

import contextlib
import gzip
import io
import os
import pickle
import re
import tarfile
import zipfile
from pathlib import Path

import h5py
import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from snimpi.errors import InputError
from snimpi.graph import partition
from tests.graph.graphs import QUICK, assert_same, imported, random_graph, reassembled
from tests.support.launch import finish, start

GRAPH = random_graph()
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from snimpi.cli.main import main
for case in sys.argv[1:]:
    source, largest_file = case.split()
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(largest_file), resource.RLIM_INFINITY))
    sys.argv[1:] = ["partition", source, "--parts", "1", "--out", "earlier"]
    try:
        main()
    except SystemExit as end:
        print("status", end.code, file=sys.stderr)
"""


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def write_samples():
    senders, receivers = GRAPH["edge_index"]
    np.savez("g.npz", **GRAPH)
    np.savez_compressed("packed.npz", **GRAPH)
    with h5py.File("g.h5", "w") as file:
        file.update(GRAPH)
    scipy.io.mmwrite("g.mtx", sp.coo_array((np.ones(90), (senders, receivers))))
    np.savetxt("g.csv.gz", GRAPH["edge_index"].T, "%d", ",")
    Path("g.csv").write_text('src,dst,weight\n"a",b,1.5\nb,c,2\nc,a,3\n')
    Path("g.graph").write_text("3 2 1\n2 5\n1 5 3 1\n2 1\n")
    pyarrow.parquet.write_table(pa.table({"src": senders, "dst": receivers}), "g.parquet")
    graph = nx.Graph([(0, 1, {"weight": 2}), (1, 2)])
    for suffix in ("graphml", "gml", "adjlist", "edgelist"):
        getattr(nx, f"write_{suffix}")(graph, f"g.{suffix}")


def write_planetoid(folder, protocol=2):
    Path(folder).mkdir(exist_ok=True)
    x, y, test = sp.csr_matrix(GRAPH["x"]), np.eye(3, dtype=np.int32)[GRAPH["y"]], np.r_[29:19:-1]
    senders, receivers = GRAPH["edge_index"]
    graph = {node: receivers[senders == node].tolist() for node in range(30)}
    files = {"y": y[:5], "allx": x[:20], "ally": y[:20], "tx": x[test], "ty": y[test]}
    for end, value in (files | {"graph": graph}).items():
        Path(folder, f"ind.g.{end}").write_bytes(pickle.dumps(value, protocol))
    np.savetxt(f"{folder}/ind.g.test.index", test, "%d")


def cut_short():
    write_samples()
    for name in ("packed.npz", "g.h5", "g.mtx", "g.csv.gz", "g.parquet"):
        Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
        yield name, "cut short"


def huge_claims():
    Path("huge.mtx").write_text(
        f"%%MatrixMarket matrix coordinate pattern general\n{10**12} {10**12} 1\n1 2\n"
    )
    Path("huge.graph").write_text(f"{10**12} 1\n2\n1\n")
    np.savez("far.npz", edge_index=[[0], [10**12 - 1]])
    with h5py.File("huge.h5", "w") as file:
        file["edge_index"] = [[0], [1]]
        file.create_dataset("y", (10**12,), "i8", chunks=(10,))
    for name in ("huge.mtx", "huge.graph", "far.npz", "huge.h5"):
        yield name, "claims 1,000,000,000,000 nodes"
    with zipfile.ZipFile("huge.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 8)}
        np.lib.format.write_array_header_1_0(member, header)
    yield "huge.npz", "claims the shape"
    Path("line.txt.gz").write_bytes(gzip.compress(b"1" * (1 << 20), 1) * 3000)
    yield "line.txt.gz", "has a line of over"


def code_and_escapes():
    write_planetoid("planetoid")
    Path("planetoid/ind.g.graph").write_bytes(pickle.dumps(MakesAFolder()))
    yield "planetoid", "would run posix.mkdir"
    np.savez("pickled.npz", **GRAPH | {"y": np.array([MakesAFolder()] * 30)})
    yield "pickled.npz", "could run code"
    with zipfile.ZipFile("escape.zip", "w") as archive:
        archive.writestr("../../../escaped", "")
    yield "escape.zip", "outside its folder"
    with tarfile.open("link.tar.gz", "w:gz") as archive:
        link = tarfile.TarInfo("up")
        link.type, link.linkname = tarfile.SYMTYPE, "../../.."
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("up/escaped"), io.BytesIO())
    yield "link.tar.gz", "a link"


def test_broken_input_and_a_full_disk_fail_cleanly_under_a_memory_cap():
    partition(random_graph(seed=1), 2, "earlier")
    cases = {
        f"{name} -1": says for name, says in [*cut_short(), *huge_claims(), *code_and_escapes()]
    }
    # A limit on file size stands in for the disk: for a scratch file, then for the part's.
    size = (partition(GRAPH, 1, "sized") / "part-00000.h5").stat().st_size
    cases |= {f"g.npz {limit}": "Make room" for limit in (100, size // 2, size - 1)}
    before = set(Path().rglob("*"))
    done = finish(start(["-c", CAPPED, *cases]))
    *messages, rest = re.split(r"status \d\n", done.stderr)
    assert (done.returncode, rest) == (0, ""), done.stderr
    assert re.findall(r"status (\d)\n", done.stderr) == ["2"] * (len(cases) - 3) + ["1"] * 3
    for message, (case, says) in zip(messages, cases.items(), strict=True):
        assert message.startswith("error: "), case
        assert says in message, case
    assert set(Path().rglob("*")) == before
    assert_same(reassembled("earlier"), random_graph(seed=1))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_planetoid_pickles_of_any_protocol(protocol):
    write_planetoid("planetoid", protocol)
    assert_same(imported("planetoid"), GRAPH, split=False)


@pytest.mark.parametrize(
    "name",
    [
        *("g.npz", "g.mtx", "g.graph", "g.csv", "g.parquet", "p/ind.g.tx", "p/ind.g.graph"),
        *("g.graphml", "g.gml", "g.adjlist", "g.edgelist"),
    ],
)
def test_mangled_file_is_read_or_refused_but_never_crashes(name):
    write_samples()
    write_planetoid("p")
    whole = Path(name).read_bytes()

    @QUICK
    @given(
        at=st.integers(0, len(whole)),
        dropped=st.sampled_from([0, 1, 3, 10**6]),
        added=st.binary(max_size=3) | st.text('\n"%,-9 e.', max_size=3).map(str.encode),
    )
    def mangle(at, dropped, added):
        Path(name).write_bytes(whole[:at] + added + whole[at + dropped :])
        with contextlib.suppress(InputError):
            assert imported(name.partition("/")[0]).manifest.nodes > 0

    mangle()


def test_mat_file_that_crashes_scipy_is_refused():
    scipy.io.savemat("g.mat", {"A": np.eye(3)})
    data = bytearray(Path("g.mat").read_bytes())
    data[176] = 0  # the type of the matrix's values
    Path("g.mat").write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        imported("g.mat")
