"""A buffer is its holder's until the last view of it has gone, and then serves again."""

import numpy as np

from snimpi.backends.cpu import CpuBackend


def test_a_view_keeps_its_buffer_from_others_and_then_lets_it_go():
    backend = CpuBackend()
    view = backend.empty((1000, 64))[500:].view(np.uint16).reshape(-1)
    address = view.ctypes.data - 500 * 64 * 4
    other = backend.empty((1000, 64))
    assert not np.shares_memory(view, other)
    del view
    assert backend.empty((1000, 100), np.uint16).ctypes.data == address


def test_a_repeated_pattern_settles_and_never_lends_memory_twice():
    rng, backend, addresses = np.random.default_rng(0), CpuBackend(), []
    pattern = list(zip(rng.integers(5, size=60), rng.integers(1 << 14, 1 << 19, 60), strict=True))
    for _ in range(12):
        held = {}
        for slot, length in pattern:
            held[slot] = backend.empty(int(length))
            held[slot][:] = slot
            assert all((array == key).all() for key, array in held.items())
        del held
        addresses.append(sorted(block.ctypes.data for block in backend._pool.idle))
    assert addresses[-1] == addresses[-2]
    assert len(addresses[-1]) < 15
