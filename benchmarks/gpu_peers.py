"""What benchmarks/gpu.py compares with. As a program, it times PyG on a partition of one part."""

import ctypes
import json
import math
import statistics
import sys
import time
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.sparse import eye_array

from snimpi.graph import read_part

HIDDEN = 128
SETTLING = 2  # first epochs, which are not timed
SAMPLED = [(1024, (10, 5, 5)), (512, (10, 3, 3))]  # batch sizes, and fan-outs from the input on
VALIDATION_GROWTH = 1.1  # of the steps from one validation to the next, as under --batches auto
ALGORITHMS = {"default": 0, "CSR_ALG1": 4, "CSR_ALG2": 6, "CSR_ALG3": 12}  # cusparseSpMMAlg_t


def cusparse_products(cuda, edges, matrix, rows, out):
    """Yield each algorithm's call at its best: row-major, 32-bit indices, and preprocessed."""
    try:
        from cupy.cuda import cusparse, runtime
    except ImportError as error:
        print(f"cuSPARSE is left out: {error}", file=sys.stderr)
        return

    handle, real, index = cusparse.create(), runtime.CUDA_R_32F, cusparse.CUSPARSE_INDEX_32I
    starts, scalars = cuda.upload(edges.indptr.astype(np.int32)), np.array([1, 0], np.float32)
    addresses = (array.data.ptr for array in (starts, matrix.columns, matrix.values))
    a = cusparse.createCsr(*edges.shape, edges.nnz, *addresses, index, index, 0, real)
    b, c = (
        cusparse.createDnMat(*x.shape, x.shape[1], x.data.ptr, real, cusparse.CUSPARSE_ORDER_ROW)
        for x in (rows, out)
    )
    one, zero = scalars.ctypes.data, scalars[1:].ctypes.data
    preprocess = ctypes.CDLL("libcusparse.so.12").cusparseSpMM_preprocess  # CuPy does not wrap it
    for name, algorithm in ALGORITHMS.items():
        arguments = (handle, 0, 0, one, a, b, zero, c, real, algorithm)
        try:
            buffer = cuda.empty(cusparse.spMM_bufferSize(*arguments), np.uint8)
            preprocess(*map(ctypes.c_size_t, (*arguments, buffer.data.ptr)))
            cusparse.spMM(*arguments, buffer.data.ptr)
        except cusparse.CuSparseError as error:
            print(f"cuSPARSE's {name} is left out: {error}", file=sys.stderr)
            continue
        yield name, partial(cusparse.spMM, *arguments, buffer.data.ptr)
    cusparse.destroy(handle)


class PygGcn:
    """The same GCN from GCNConv layers, on a CSR adjacency that is normalised beforehand."""

    def __init__(self, part, device, precision="float32"):
        import torch
        from torch_geometric.nn import GCNConv

        self.torch, self.device = torch, device
        looped = part.edges + eye_array(part.edges.shape[0], dtype=np.float32, format="csr")
        starts, columns = (
            torch.tensor(a, device=device).long() for a in (looped.indptr, looped.indices)
        )
        scale = starts.diff().float() ** -0.5
        values = scale[columns] * scale.repeat_interleave(starts.diff())
        dtype = torch.float32 if precision == "float32" else torch.bfloat16  # its narrowest
        self.adjacency = torch.sparse_csr_tensor(starts, columns, values.to(dtype), looped.shape)
        self.x = torch.tensor(part.features, device=device, dtype=dtype)
        self.labels = torch.tensor(part.labels, device=device).long()
        self.train, self.valid = (
            torch.tensor(np.flatnonzero(mask), device=device) for mask in (part.train, part.valid)
        )
        widths = pairwise([self.x.shape[1], HIDDEN, HIDDEN, int(part.labels.max()) + 1])
        self.layers = torch.nn.ModuleList(GCNConv(*pair, normalize=False) for pair in widths)
        self.layers.to(device, dtype)
        self.restart(0.01)

    def restart(self, rate):
        self.torch.manual_seed(0)
        for layer in self.layers:
            layer.reset_parameters()
        self.optimiser = self.torch.optim.Adam(self.layers.parameters(), rate)

    def logits(self, rows, blocks, training):
        for layer, block in zip(self.layers[:-1], blocks, strict=False):
            rows = self.torch.nn.functional.dropout(layer(rows, block).relu(), 0.5, training)
        return self.layers[-1](rows, blocks[-1])

    def whole_step(self):
        self._step(self.logits(self.x, [self.adjacency] * 3, True)[self.train], self.train)

    def sampled_step(self, size, fanouts):
        """PyG's own loader samples on the host. These draws stay on the GPU, and so cost less."""
        torch, on, whole = self.torch, {"device": self.device}, self.adjacency
        nodes = seeds = self.train[torch.randint(len(self.train), (size,), **on)]
        blocks = []
        for fanout in reversed(fanouts):
            first = whole.crow_indices()[nodes, None]
            degrees = whole.crow_indices()[nodes + 1, None] - first
            drawn = first + torch.randint(2**31, (len(nodes), fanout), **on) % degrees
            values = (whole.values()[drawn] * degrees / fanout).flatten()
            starts = fanout * torch.arange(len(nodes) + 1, **on)
            columns, shape = torch.arange(len(values), **on), (len(nodes), len(values))
            blocks.insert(0, torch.sparse_csr_tensor(starts, columns, values, shape))
            nodes = whole.col_indices()[drawn.flatten()]
        self._step(self.logits(self.x[nodes], blocks, True), seeds)

    def _step(self, logits, nodes):
        self.optimiser.zero_grad()
        loss = self.torch.nn.functional.cross_entropy(logits, self.labels[nodes])
        loss.backward()
        self.optimiser.step()
        loss.item()  # waits for the GPU

    def accuracy(self):
        with self.torch.no_grad():
            right = self.logits(self.x, [self.adjacency] * 3, False).argmax(1) == self.labels
        return right[self.valid].float().mean().item()


def _opened(folder, device):
    import torch
    import torch_geometric.nn  # noqa: F401, so that its import is not timed

    torch.zeros(1, device=device)  # fail before the graph is read
    return read_part(folder, 0, 1)


def epoch(folder, device, epochs, precision):
    model, stamps = PygGcn(_opened(folder, device), device, precision), []
    for _ in range(int(epochs)):
        model.whole_step()
        stamps.append(time.perf_counter())
    steady = np.diff(stamps[SETTLING - 1 :])
    return {"seconds": statistics.fmean(steady), "bytes": model.torch.cuda.max_memory_reserved()}


def accuracy(folder, device, target):
    """Return the seconds of set-up and steps until the target: whole, and sampled at its best."""
    part = _opened(folder, device)
    began = time.perf_counter()
    model = PygGcn(part, device)
    setup = time.perf_counter() - began

    def seconds(step, rate, most):
        step()  # to warm up
        model.restart(rate)
        spent, due = setup, 1
        for count in range(1, most + 1):
            began = time.perf_counter()
            step()
            spent += time.perf_counter() - began
            if count >= due:
                if model.accuracy() >= float(target):
                    return spent
                due = VALIDATION_GROWTH * count
        return math.inf

    sampled = (partial(model.sampled_step, *setting) for setting in SAMPLED)
    return {
        "whole": seconds(model.whole_step, 0.01, 100),
        "sampled": min(seconds(step, 0.02, 500) for step in sampled),
    }


if __name__ == "__main__":
    print(json.dumps({"epoch": epoch, "accuracy": accuracy}[sys.argv[1]](*sys.argv[2:])))
