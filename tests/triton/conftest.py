import pytest

from s2s.backends.cuda import triton_kernels


@pytest.fixture
def kernels():
    return triton_kernels()
