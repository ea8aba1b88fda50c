import pytest

from s2s.backends.cuda.backend import triton_kernels


@pytest.fixture
def kernels():
    return triton_kernels()
