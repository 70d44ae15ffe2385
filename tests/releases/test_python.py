"""Programs written against release 0.1.0's names and its policy interface keep working."""

import inspect
from contextlib import chdir
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import snimpi
from tests.support.launch import on_ranks
from tests.support.runs import read_run

GRAPH = Path(__file__).with_name("0.1.0") / "partitions/dense"
PARAMETERS = {
    "partition": ["source", "parts", "out"],
    "train": ["graph"],
    "predict": ["run", "graph", "out"],
    "HaloExchange": ["own_ids", "edge_index"],
    "Halo": ["rows", "present", "changed", "exact"],
    "Policy": ["channel", "settings"],
}


class TakeTurns(snimpi.Policy):
    """The manual's example, as it was released."""

    defaults: ClassVar = {"interval": 2}

    def __init__(self, channel, settings):
        super().__init__(channel, settings)
        self.held = self.backend.zeros((channel.incoming.rows, channel.width))
        self.begun = False

    def start(self, rows, epoch):
        channel, interval = self.channel, self.settings["interval"]
        peers = channel.outgoing.peers | channel.incoming.peers
        due = {p for p in peers if not self.begun or (p + channel.rank + epoch) % interval == 0}
        segments = channel.outgoing.only(due), channel.incoming.only(due)
        self.transfer = channel.exchange(channel.boundary(rows), self.held, *segments)
        self.begun = True

    def finish(self):
        self.transfer.wait()
        return snimpi.Halo(self.held)

    def export_state(self):
        return {"held": self.backend.download(self.held), "begun": np.array(self.begun)}

    def load_state(self, state):
        self.backend.copy(self.backend.upload(state["held"]), self.held)
        self.begun = bool(state["begun"])


class Thorough(snimpi.Policy):
    """An exact exchange that goes by every other member that the manual lists."""

    drained = 0

    def __init__(self, channel, settings):
        super().__init__(channel, settings)
        self.rows = self.backend.zeros((channel.incoming.rows, channel.width))
        assert len(channel.boundary_weights()) == channel.outgoing.rows
        assert len(channel.halo_edges) == channel.incoming.rows
        assert all(peer != channel.rank and run.stop > run.start for peer, run in channel.incoming)

    def start(self, rows, epoch):
        channel, key = self.channel, self.channel.random_key("thorough", epoch)
        keys = np.full(channel.outgoing.rows, key, np.uint64)
        assert (channel.announce(keys, channel.outgoing, channel.incoming) == key).all()
        sent = channel.boundary(rows)
        self.transfer = channel.exchange(sent, self.rows, channel.outgoing, channel.incoming)

    def finish(self):
        self.transfer.wait()
        present = self.backend.upload(np.ones(len(self.rows), np.uint8))
        return snimpi.Halo(rows=self.rows, present=present, changed=True, exact=True)

    def drain(self):
        Thorough.drained += 1


def train_with_own_policies(folder):
    from mpi4py import MPI

    def train(out, epochs=8, **options):
        common = {"comm": MPI.COMM_WORLD, "hidden": 8, "threads": 1}
        return snimpi.train(graph=GRAPH, out=out, epochs=epochs, **common, **options)

    with chdir(folder):
        train("exact", halo="exact")
        summary = train("thorough", halo=Thorough, halo_backward=Thorough)
        train("unbroken", halo=TakeTurns, interval=3)
        train("resumed", halo=TakeTurns, interval=3, epochs=4, checkpoint_every=4)
        train("resumed", halo=TakeTurns, interval=3, resume=True)
        snimpi.predict(run="resumed", graph=GRAPH, out="p.h5", comm=MPI.COMM_WORLD, embeddings=True)
    return summary["bytes"]["halo"], Thorough.drained


def test_own_policies_train_and_resume(tmp_path):
    assert all(on_ranks(2, train_with_own_policies, tmp_path)[0])
    exact, thorough, unbroken, resumed = (
        read_run(tmp_path / name).losses for name in ("exact", "thorough", "unbroken", "resumed")
    )
    np.testing.assert_allclose(thorough, exact, rtol=1e-5)
    assert resumed.tolist() == unbroken.tolist() != exact.tolist()


def exchange_on_a_ring():
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    own = np.arange(world.rank, 10, world.size)
    edges, rows = np.stack([(own + 1) % 10, own]), np.repeat(own, 4).reshape(-1, 4).astype("f4")
    options = {"comm": world, "halo": "stale", "seed": 1, "device": "cpu"}
    with snimpi.HaloExchange(own_ids=own, edge_index=edges, **options) as exchange:
        layer = exchange.add_layer(width=4)
        exchange.start(layer=layer, rows=rows, epoch=0)
        halo = exchange.finish()
        assert halo[:, 0].tolist() == exchange.halo_ids.tolist()
        assert np.array_equal(np.append(own, exchange.halo_ids)[exchange.edge_index], edges)
        exchange.start(layer, 2 * halo, 0, backward=True)
        assert np.array_equal(exchange.finish(), 2 * rows)
        assert np.array_equal(exchange.fetch(rows=rows), halo)
        return layer, exchange.bytes["halo"], exchange.bytes["halo_if_exact"]


def test_halo_exchange_keeps_its_members():
    assert on_ranks(2, exchange_on_a_ring) == [(0, 160, 160)] * 2


def leading_parameters():
    return {
        name: list(inspect.signature(getattr(snimpi, name)).parameters)[: len(expected)]
        for name, expected in PARAMETERS.items()
    }, snimpi.Halo(None)


def test_names_keep_their_parameters():
    parameters, halo = on_ranks(1, leading_parameters)[0]
    assert parameters == PARAMETERS
    assert (halo.present, halo.changed, halo.exact) == (None, True, False)
    assert set(snimpi.__all__) >= {*PARAMETERS, "InputError", "RunError", "StoppedError"}
    assert issubclass(snimpi.StoppedError, snimpi.RunError)
    with pytest.raises(snimpi.InputError):
        snimpi.partition("absent.npz", parts=0)
