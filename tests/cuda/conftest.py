import pytest

from tests.cuda.gpu import cuda_backend


@pytest.fixture
def cuda():
    with cuda_backend() as backend:
        yield backend
