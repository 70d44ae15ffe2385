"""Every download here comes from the test's own loopback server."""

import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from snimpi.errors import InputError, RunError
from snimpi.graph import ensure_partition, fetch
from snimpi.graph.datasets.catalogue import CATALOGUE, Download
from tests.graph.graphs import assert_same, imported, random_graph, reassembled
from tests.support.launch import snimpi
from tests.support.needs import public_data


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if (body := self.server.files.get(self.path[1:])) is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + self.server.withheld))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.withheld = {}, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def zipped(name):
    graph, packed = io.BytesIO(), io.BytesIO()
    np.savez(graph, **random_graph())
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(name, graph.getvalue())
    return packed.getvalue()


def test_archive_is_fetched_once_and_can_be_partitioned(server):
    server.files["arxiv.zip"] = zipped("./arxiv/graph.npz")
    done = snimpi("fetch", "ogbn-arxiv", "--cache", "cache", "--mirror", server.url)
    path = fetch("ogbn-arxiv", "cache", server.url)
    assert done.stdout.splitlines()[-1] == str(path)
    assert server.asked == ["/arxiv.zip"]
    assert_same(imported(path, format="npz"), random_graph())


def test_name_of_a_public_graph_is_fetched_for_training(server, monkeypatch):
    server.files["arxiv.zip"] = zipped("./arxiv/graph.npz")
    monkeypatch.setitem(CATALOGUE, "small", Download(server.url, {"arxiv.zip": None}))
    monkeypatch.setenv("SNIMPI_CACHE", "cache")
    assert_same(reassembled(ensure_partition("small", 1, format="npz")), random_graph())


@pytest.mark.parametrize(
    ("name", "nodes"), [("cora", 2708), ("citeseer", 3327), ("tolokers", 11758)]
)
def test_pinned_checksums_are_those_of_the_real_files(server, name, nodes):
    server.files = {path.name: path.read_bytes() for path in public_data(name).iterdir()}
    assert imported(fetch(name, "cache", server.url)).manifest.nodes == nodes


@pytest.mark.parametrize(
    ("name", "files", "withheld", "error", "message"),
    [
        ("reddit", {}, 0, RunError, "404"),
        ("reddit", {"reddit.zip": zipped("a.npz")}, 9, RunError, "could not be downloaded"),
        ("reddit", {"reddit.zip": b"<html>Sign in</html>"}, 0, InputError, "damaged"),
        ("reddit", {"reddit.zip": zipped("../../a.npz")}, 0, InputError, "outside its folder"),
        ("tolokers", {"tolokers.npz": b"other"}, 0, InputError, "checksum"),
        ("nonesuch", {}, 0, InputError, "ogbn-products"),
    ],
    ids=["absent", "cut", "page", "escape", "checksum", "name"],
)
def test_failed_download_leaves_nothing(server, name, files, withheld, error, message):
    server.files, server.withheld = files, withheld
    with pytest.raises(error, match=message):
        fetch(name, "cache", server.url)
    assert not list(Path("cache").rglob("*"))
