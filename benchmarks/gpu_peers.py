"""What benchmarks/gpu.py compares with. As a program, it times PyG on a partition of one part."""

import ctypes
import json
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


def pyg_epoch(folder, device, epochs, precision):
    """The same GCN from GCNConv layers, on a CSR adjacency normalised beforehand."""
    import torch
    from torch.nn import functional
    from torch_geometric.nn import GCNConv

    torch.zeros(1, device=device)  # fail before the graph is read
    part = read_part(folder, 0, 1)
    looped = part.edges + eye_array(part.edges.shape[0], dtype=np.float32, format="csr")
    starts, columns = (
        torch.tensor(a, device=device).long() for a in (looped.indptr, looped.indices)
    )
    scale = starts.diff().float() ** -0.5
    values = scale[columns] * scale.repeat_interleave(starts.diff())
    dtype = {"float32": torch.float32, "bf16": torch.bfloat16}[precision]
    adjacency = torch.sparse_csr_tensor(starts, columns, values.to(dtype), looped.shape)
    x = torch.tensor(part.features, device=device, dtype=dtype)
    train = torch.tensor(part.train, device=device)
    labels = torch.tensor(part.labels, device=device).long().where(train, -1)
    widths = [x.shape[1], HIDDEN, HIDDEN, int(part.labels.max()) + 1]
    layers = torch.nn.ModuleList(GCNConv(*pair, normalize=False) for pair in pairwise(widths))
    optimiser, stamps = torch.optim.Adam(layers.to(device, dtype).parameters(), 0.01), []
    for _ in range(int(epochs)):
        optimiser.zero_grad()
        rows = x
        for layer in layers[:-1]:
            rows = functional.dropout(layer(rows, adjacency).relu(), 0.5)
        loss = functional.cross_entropy(layers[-1](rows, adjacency), labels, ignore_index=-1)
        loss.backward()
        optimiser.step()
        loss.item()  # waits for the GPU
        stamps.append(time.perf_counter())
    steady = np.diff(stamps[SETTLING - 1 :])
    return {"seconds": statistics.fmean(steady), "bytes": torch.cuda.max_memory_reserved()}


if __name__ == "__main__":
    print(json.dumps(pyg_epoch(*sys.argv[1:])))
