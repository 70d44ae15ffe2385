"""What `st.load` does with another graph's type names, and with columns far from zero."""

from contextlib import chdir
from pathlib import Path

import numpy as np

from tests.support.launch import on_ranks


def load_all(folder):
    import snimpi
    import snimpi.torch as st

    read, found = {"nodes": "nodes.csv", "directed": True, "halo": "exact"}, {}
    with chdir(folder):
        graph = st.load("new.csv", edge_type_names=["buys", "likes", "views"], **read)
        targets = graph.node_ids[graph.edge_index[1]].tolist()
        found["types"] = dict(zip(targets, graph.edge_type.tolist(), strict=True))
        found["names"], found["none"] = graph.edge_type_names, graph.x.numpy()
        found["auto"] = st.load("new.csv", normalize="auto", **read).x.numpy()
        try:
            st.load("new.csv", edge_type_names=["buys", "likes"], **read)
        except snimpi.InputError as error:
            found["unknown"] = str(error)
    return found


def test_types_take_the_given_numbers_and_times_keep_their_differences(tmp_path):
    Path(tmp_path, "new.csv").write_text("src,dst,edge_type\nb,c,likes\nc,a,views\n")
    Path(tmp_path, "nodes.csv").write_text(
        "id,time,label\na,1700000000.5,x\nb,1700000001.5,y\nc,1700000002.5,z\n"
    )
    (found,) = on_ranks(1, load_all, tmp_path)
    assert found["types"] == {2: 1, 0: 2}
    assert found["names"] == ["buys", "likes", "views"]
    assert "`edge_type_names` lacks: views" in found["unknown"]
    assert sorted(found["none"][:, 0].tolist()) == [1700000000.5, 1700000001.5, 1700000002.5]
    np.testing.assert_allclose(np.sort(found["auto"][:, 0]), [-(1.5**0.5), 0, 1.5**0.5], atol=1e-6)
