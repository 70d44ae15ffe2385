"""Runs checks that assert on every rank. They share one job, since importing torch is slow."""

import copy
import time
import traceback

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

import snimpi
import snimpi.torch as st
from tests.pytorch.graphs import difference, whole_edges
from tests.pytorch.models import CLASSES, FEATURES, WIDTH, Plain

CHECKS = {}  # each with the numbers of ranks that it runs on
PATIENCE = 30  # seconds that a rank which has failed waits for the others


class Case:
    """A graph, whole and cut into equal runs of nodes."""

    def __init__(self, comm, home, source, directed, device):
        self.comm, self.home, self.directed, self.device = comm, home, directed, device
        self.edges = whole_edges(source, directed)
        self.x, self.y, self.train = (torch.from_numpy(source[n]) for n in ("x", "y", "train_mask"))
        self.data = Data(self.x, self.edges, y=self.y, train_mask=self.train)
        self.data.node_ids = torch.arange(len(self.x))
        self.folder, self.opened = self.partition("parts", source), []

    def partition(self, name, source, dealt=False, **options):
        """If `dealt`, the nodes go to the ranks in turn."""
        ranks, nodes = self.comm.size, np.arange(len(self.x))
        folder, owners = self.home / f"{name}-{ranks}", self.home / f"{name}-{ranks}.part"
        if self.comm.rank == 0:
            np.savetxt(owners, nodes % ranks if dealt else nodes * ranks // len(nodes), "%d")
            options = {"directed": self.directed, "assignment": owners, **options}
            snimpi.partition(source, ranks, folder, **options)
        self.comm.Barrier()
        return folder

    def load(self, halo="exact", folder=None, **options):
        options |= {"comm": self.comm, "halo": halo, "device": self.device}
        self.opened.append(st.load(folder or self.folder, **options))
        return self.opened[-1]

    def loss(self, model):
        """Return one process's loss."""
        return cross_entropy(model(self.x, edge_index=self.edges)[self.train], self.y[self.train])


def check(*ranks):
    return lambda function: CHECKS.setdefault(function, ranks) and function


def run_checks(case):
    """Return each check's traceback, or None if it passed."""
    found, meetings = {}, case.comm.Dup()
    for function in (each for each, ranks in CHECKS.items() if case.comm.size in ranks):
        failure = None
        try:
            function(case)
        except (Exception, pytest.fail.Exception):
            failure = traceback.format_exc()
        meeting, end = meetings.Ibarrier(), time.monotonic() + PATIENCE
        while not meeting.Test():
            assert not failure or time.monotonic() < end, failure
            time.sleep(0.002)
        while case.opened:
            case.opened.pop().close()
        found[function.__name__] = failure
    return found


def loss_of(model, graph):
    out = model(graph.x, edge_index=graph.edge_index)[graph.train_mask]
    return graph.mean(cross_entropy(out, graph.y[graph.train_mask], reduction="none"))


def both(make, graph):
    torch.manual_seed(0)
    alone = make()
    return st.distribute(copy.deepcopy(alone), graph), alone


def assert_same_gradients(model, alone, tolerance=1e-5):
    for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if ours.grad is not None:
            assert difference(ours.grad.to_dense(), theirs.grad.to_dense()) < tolerance


def gcn(dropout=0.0):
    return Plain(pyg.GCNConv(FEATURES, WIDTH), pyg.GCNConv(WIDTH, CLASSES), dropout=dropout)


def train(model, graph, optimiser, epochs):
    losses = []
    for epoch in epochs:
        torch.manual_seed(epoch)
        optimiser.zero_grad()
        losses.append(loss_of(model.train(), graph))
        losses[-1].backward()
        optimiser.step()
    return [each.item() for each in losses]
