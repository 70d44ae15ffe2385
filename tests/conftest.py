# These hold the longest files. Begun last, one of them would keep the other workers waiting.
FIRST = ("tests/cluster/", "tests/pytorch/", "tests/cuda/", "tests/training/", "tests/halo/")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(FIRST))
