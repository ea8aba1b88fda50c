"""The embedding that GPUs use, against torch's."""

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from s2s.backends.embedding import OrderedEmbedding


class DeterministicOperators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if torch.are_deterministic_algorithms_enabled():
            self.names.add(str(operator))
        return operator(*args, **kwargs or {})


def test_it_equals_torchs_and_only_its_backward_pass_is_told_to_be_deterministic():
    torch.manual_seed(0)
    table = torch.randn(7, 5, requires_grad=True)
    for shape in [(3, 2), (4000,), (1, 9)]:
        ids, grad = torch.randint(7, shape), torch.randn(*shape, 5)
        with DeterministicOperators() as seen:
            ours, theirs = OrderedEmbedding.apply(ids, table), F.embedding(ids, table)
            gradients = [torch.autograd.grad(output, table, grad)[0] for output in (ours, theirs)]
        assert torch.equal(ours, theirs) and torch.equal(*gradients)
        assert "aten.embedding_dense_backward.default" in seen.names
        assert not torch.are_deterministic_algorithms_enabled()
