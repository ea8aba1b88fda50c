import pytest
import torch

from s2s.backends.cuda.backend import triton_kernels


@pytest.fixture(scope="package", autouse=True)
def device():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU, which the tests see only in `pytest tests/gpu`")
    return torch.device("cuda", torch.cuda.device_count() - 1)  # of several, one that is not the current device


@pytest.fixture
def kernels():
    pytest.importorskip("triton", reason="needs Triton")
    torch.manual_seed(0)
    return triton_kernels()
