import os

# Tests share the cores, so a thread that spins while it waits only takes time from another test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# These hold the longest files. Begun last, one of them would keep the other workers waiting.
FIRST = ("tests/cluster/", "tests/pytorch/", "tests/cuda/", "tests/training/", "tests/halo/")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(FIRST))
