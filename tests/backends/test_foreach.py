import pytest
import torch

from s2s.backends.foreach import add_all, copy_all, divide_all


@pytest.mark.parametrize("has_foreach", [True, False])
def test_with_and_without_torchs_private_operators(has_foreach, monkeypatch):
    if not has_foreach:
        for name in ("_foreach_copy_", "_foreach_add_", "_foreach_div_"):
            monkeypatch.delattr(torch, name)
    targets = [torch.zeros(2), torch.zeros(1)]
    copy_all(targets, [torch.tensor([1.0, 3]), torch.tensor([5.0])])
    add_all(targets, [torch.ones(2), torch.ones(1)])
    divide_all(targets, torch.tensor(2.0))
    copy_all([], [])
    assert torch.cat(targets).tolist() == [1, 2, 3]
