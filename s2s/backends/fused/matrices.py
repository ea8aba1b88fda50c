"""A weight matrix, prepared for the three products of training: the output, and the input's and weight's gradients."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from s2s.errors.recovery import ONEDNN_REFUSAL


class Matrix:
    """The products with a weight (out, in). Operands are rounded to `dtype`; results are in the weight's own type.

    Nothing here is recorded by autograd.
    """

    ROWS = 512  # enough for an efficient `gradient`; waiting for more would only hold memory

    def __init__(self, weight: Tensor, dtype: torch.dtype = torch.float32) -> None:
        self.weight, self.dtype, self.narrow = weight.detach(), dtype, dtype != torch.float32
        self.rounded = self.weight.to(dtype) if self.narrow else self.weight

    def _product(self, a: Tensor, b: Tensor, addend: Tensor | None, out: Tensor | None) -> Tensor:
        if not self.narrow:
            return torch.mm(a, b, out=out) if addend is None else torch.addmm(addend, a, b, out=out)
        product = a.to(self.dtype) @ b.to(self.dtype)
        if addend is not None:
            return torch.add(addend, product, out=out)
        return product.float() if out is None else out.copy_(product)

    def times(self, x: Tensor, addend: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        """Maps (N, in) to (N, out), plus an addend (out,) or (N, out). `out` is contiguous and may be the addend."""
        return self._product(x, self.rounded.t(), addend, out)

    def back(self, grad: Tensor, out: Tensor | None = None) -> Tensor:
        """Returns the gradient of the input of `times`, given that of its output."""
        return self._product(grad, self.rounded, None, out)

    def gradient(self, grad: Tensor, x: Tensor, total: Tensor | None, dbias: Tensor | None) -> Tensor:
        """Returns the weight's gradient, added to `total` in place if there is one. Adds the bias's to `dbias`."""
        if dbias is not None:
            dbias.add_(grad.sum(0, dtype=dbias.dtype))
        return self._product(grad.t(), x, total, total)

    def release(self) -> None:
        """Frees any packed copy of the weight until it is needed again."""


@contextlib.contextmanager
def unless_onednn_refuses() -> Iterator[None]:
    """Suppresses oneDNN's refusal to make a kernel. Once it has lacked the memory for one, it never makes another."""
    try:
        yield
    except RuntimeError as error:
        if ONEDNN_REFUSAL not in str(error):
            raise


class OneDnnMatrix(Matrix):
    """A matrix for inference, which keeps the weight in oneDNN's packed layout.

    An ordinary product packs its weight anew at every call, and with the few rows of a search step
    that takes longer than the multiplication. The operators are private, so call `suits` first.
    """

    SMALLEST = 2**15  # elements; below this the call costs more than it saves

    @classmethod
    def suits(cls, weight: Tensor) -> bool:
        available = all(hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight"))
        return available and weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= cls.SMALLEST

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), 64)
        self.multiply = torch.ops.mkldnn._linear_pointwise.default

    def times(self, x: Tensor, addend: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        is_bias = addend is None or addend.dim() == 1
        with unless_onednn_refuses():
            product: Tensor = self.multiply(x, self.packed, addend if is_bias else None, "none", [], "")
            if addend is not None and not is_bias:
                product.add_(addend)
            return product if out is None else out.copy_(product)
        return super().times(x, addend, out)
