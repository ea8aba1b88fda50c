"""GPUs and drivers that torch cannot use, on a mock of torch.cuda."""

import warnings

import pytest
import torch

from s2s.backends.device import choose_device
from s2s.config.common import DeviceConfig
from tests.helpers import run, train

CUDA_13 = ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def gpu(monkeypatch):
    def install(capability=(9, 0), driver=True, architectures=CUDA_13):
        def is_available():
            if not driver:
                warnings.warn("The NVIDIA driver is too old (found version 11040). Please update.\nMore", stacklevel=1)
            return driver

        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Tesla V100")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)

    return install


FAULTS = [({"driver": False}, "found version 11040"), ({"capability": (7, 0)}, "Tesla V100, sm_70")]


@pytest.mark.parametrize(("fault", "named"), FAULTS)
def test_an_unusable_gpu_that_was_asked_for_is_one_line(gpu, fault, named, learnt, toy, out):
    gpu(**fault)
    for result in (run("translate", "-m", learnt, "--device-ids 0"), train(toy, out, "--device-ids 0 1")):
        assert result.refused(named, "cu126", "--use-cpu").err.count("\n") == 1


@pytest.mark.parametrize(("fault", "named"), FAULTS)
def test_otherwise_the_cpu_takes_over_with_a_warning(gpu, fault, named, learnt):
    gpu(**fault)
    result = run("translate", "-m", learnt, stdin="one two\n")
    (warning,) = (line for line in result.err.splitlines() if "WARNING" in line)
    assert result.lines == ["eins zwei"] and named in warning and "cu126" in warning
    assert "no GPU found" not in result.err


@pytest.mark.parametrize(
    ("capability", "architectures", "device"),
    [
        ((8, 9), CUDA_13, "cuda"),
        ((11, 0), CUDA_13, "cpu"),
        ((13, 0), [*CUDA_13, "compute_120"], "cuda"),
        ((9, 0), ["sm_90a"], "cuda"),
        ((9, 4), ["gfx942"], "cuda"),
    ],
)
def test_which_kernels_serve_which_gpu(gpu, capability, architectures, device):
    gpu(capability, architectures=architectures)
    assert choose_device(DeviceConfig()).type == device


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="needs torch 2.13 or later")
@pytest.mark.parametrize("device_ids", [-1, 0])
def test_on_a_gpu_torchs_batched_products_need_no_c_compiler(gpu, device_ids):
    gpu()
    torch.backends.python_native.enable_operations("bmm")
    assert choose_device(DeviceConfig.build({"device_ids": device_ids})).type == "cuda"
    assert torch.backends.python_native.is_operation_disabled("bmm")
