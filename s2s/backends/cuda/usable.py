"""Finds out, before any kernel runs, whether torch can use a GPU."""

import re
import warnings

import torch

from s2s.errors import InputError

_OLDER_BUILD = "install a torch that is built for CUDA 12.6 (cu126)"


def _has_kernels(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Returns whether torch has code for a GPU. sm_80 serves later GPUs of its major version; PTX (compute_80), all."""
    built = [match for name in architectures if (match := re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", name))]
    for form, major, minor in (match.groups() for match in built):
        if (int(major), int(minor)) <= capability and (form == "compute" or int(major) == capability[0]):
            return True
    return not built  # another vendor's names, as under ROCm, cannot be checked


def why_gpu_is_unusable(index: int) -> InputError | None:
    """Returns an error that says what is wrong with a GPU that the driver lists, or None if it is usable."""
    with warnings.catch_warnings(record=True) as caught:  # torch's warnings run to several lines
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            detail = f" ({str(caught[0].message).partition('. ')[0]})" if caught else ""
            return InputError(
                f"the NVIDIA driver cannot run this torch, which is built for CUDA {torch.version.cuda}{detail}",
                f"update the driver, or {_OLDER_BUILD}",
            )
        try:
            name = torch.cuda.get_device_name(index)
            major, minor = torch.cuda.get_device_capability(index)
        except RuntimeError as error:
            reason = str(error).strip().partition("\n")[0]
            return InputError(f"GPU {index} does not answer ({reason})", "check it with nvidia-smi")
        architectures = torch.cuda.get_arch_list()
    if _has_kernels((major, minor), architectures):
        return None
    return InputError(
        f"torch {torch.__version__} has no kernels for GPU {index} ({name}, sm_{major}{minor})",
        _OLDER_BUILD if major < 8 else "install a later torch",
    )
