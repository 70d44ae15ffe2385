"""Tensors as a backend's arrays and back, without a copy."""

import importlib

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from snimpi.backends.base import Array, Backend, HostArray


def device_of(backend: Backend) -> torch.device:
    number = getattr(backend, "number", None)
    return torch.device("cpu" if number is None else f"cuda:{number}")


def as_array(tensor: Tensor) -> Array:
    tensor = tensor.detach().contiguous()
    if tensor.is_cuda:
        return importlib.import_module("cupy").from_dlpack(tensor)
    return tensor.numpy()


def as_tensor(array: Array) -> Tensor:
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else from_dlpack(array)


def summing_type(*tensors: Tensor) -> torch.dtype:
    """Return float32, or float64 if any of the tensors is of that type."""
    return torch.float64 if any(each.dtype == torch.float64 for each in tensors) else torch.float32


def on_host(tensor: Tensor) -> HostArray:
    return tensor.numpy(force=True)
