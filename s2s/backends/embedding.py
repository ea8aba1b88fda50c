"""An embedding whose gradient has the same bits every time, so that a run on a GPU resumes exactly."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class OrderedEmbedding(torch.autograd.Function):
    """An embedding with a deterministic backward. By default, a GPU sums a small vocabulary's gradient in any order."""

    @staticmethod
    def forward(ctx: Any, ids: Tensor, table: Tensor) -> Tensor:
        ctx.save_for_backward(ids)
        ctx.rows = len(table)
        return F.embedding(ids, table)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        mode = torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode(mode or "warn")
        try:
            return None, torch.ops.aten.embedding_dense_backward(grad, *ctx.saved_tensors, ctx.rows, -1, False)
        finally:
            torch.set_deterministic_debug_mode(mode)


def embedding(ids: Tensor, table: Tensor) -> Tensor:
    if table.is_cuda and table.requires_grad and torch.is_grad_enabled():
        return OrderedEmbedding.apply(ids, table)
    return F.embedding(ids, table)
