"""Tensors and a backend's arrays share their memory: through DLPack, if there is a real GPU."""

import numpy as np
from scipy import sparse

from snimpi.backends.cpu import CpuBackend
from tests.cuda.gpu import REAL


def test_dlpack_lets_kernels_and_torch_take_turns_on_the_same_memory():
    import torch

    from snimpi.torch.functions import as_array, as_tensor, device_of

    if REAL:
        from snimpi.backends.cuda import CudaBackend
    backend = CudaBackend() if REAL else CpuBackend()
    with backend.running():
        edges = sparse.random_array((300, 299), density=0.1, format="csr", dtype=np.float32)
        whole = torch.ones(300, 47, device=device_of(backend))
        rows, out = as_array(whole[1:]), backend.zeros((300, 47))  # at an odd address
        result, matrix = as_tensor(out), backend.sparse(edges)
        whole *= 2
        backend.spmm(matrix, rows, out)
        del out  # the tensor alone must keep the memory from the pool
        backend.zeros((300, 47))
        np.testing.assert_allclose((result + 1).cpu(), edges @ np.full((299, 47), 2) + 1, rtol=1e-5)
