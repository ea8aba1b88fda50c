import math

import pytest
import torch
from torch.testing import assert_close

from s2s.config.training import OPTIMIZER_SETTINGS, OptimizerConfig, ScheduleConfig
from s2s.training.optim.optimizer import SHRINK_FACTOR, Optimizer
from s2s.training.optim.schedule import Schedule

RATE, FINE = torch.tensor(0.1, dtype=torch.float64), torch.tensor(1.0)


def make(fused=False, **options):
    torch.manual_seed(0)
    weights = {"m.weight": torch.randn(5, 3).requires_grad_(), "m.bias": torch.randn(5).requires_grad_()}
    return Optimizer(weights, OptimizerConfig.build(options), fused)


def step(optimizer, seed, poison=None, loss=FINE):
    torch.manual_seed(seed)
    optimizer.weights["m.weight"].grad = torch.randn(3, 5).t()  # strides unlike the weight's
    optimizer.weights["m.bias"].grad = torch.randn(5)
    if poison is not None:
        optimizer.weights["m.bias"].grad[2] = poison
    return optimizer.step(RATE, loss)


def everything(optimizer):
    return {name: tensor.detach().clone() for name, tensor in (optimizer.weights | optimizer.state()).items()}


@pytest.mark.parametrize("name", OPTIMIZER_SETTINGS)
def test_a_weight_taken_in_runs_gets_the_same_update(name, monkeypatch):
    results = []
    for size in (100, 4):
        monkeypatch.setattr("s2s.training.optim.optimizer.CPU_RUN", size)
        optimizer = make(optimizer=name)
        for seed in range(4):
            step(optimizer, seed, math.nan if seed == 2 else None)
        results.append(everything(optimizer))
    assert_close(*results)


@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({"optimizer": "adam"}, lambda w: torch.optim.Adam(w, 0.1)),
        ({"optimizer_params": "beta1:0.5,beta2:0.9"}, lambda w: torch.optim.Adam(w, 0.1, (0.5, 0.9))),
        (
            {"optimizer": "adamw", "weight_decay": 0.5},
            lambda w: torch.optim.AdamW([{"params": [p], "weight_decay": 0.5 * (p.dim() - 1)} for p in w], 0.1),
        ),
        ({"optimizer": "nadam"}, lambda w: torch.optim.NAdam(w, 0.1)),
        ({"optimizer": "sgd"}, lambda w: torch.optim.SGD(w, 0.1)),
        ({"optimizer": "sgd", "momentum": 0.9}, lambda w: torch.optim.SGD(w, 0.1, 0.9)),
        ({"optimizer": "nag", "momentum": 0.9}, lambda w: torch.optim.SGD(w, 0.1, 0.9, nesterov=True)),
        ({"optimizer": "rmsprop"}, lambda w: torch.optim.RMSprop(w, 0.1, 0.9)),
        (
            {"optimizer": "rmsprop", "optimizer_params": "centered:True"},
            lambda w: torch.optim.RMSprop(w, 0.1, 0.9, momentum=0.9, centered=True),
        ),
        ({"optimizer": "adagrad"}, lambda w: torch.optim.Adagrad(w, 0.1)),
        ({"optimizer": "adadelta"}, lambda w: torch.optim.Adadelta(w, 1.0, 0.9, 1e-5)),
    ],
)
def test_rules_agree_with_torchs_where_epsilon_is_negligible(options, theirs):
    ours, twin = make(**options), make(**options)
    other = theirs(twin.weights.values())
    twin.step = lambda *_: other.step()
    for seed in range(6):
        step(ours, seed)
        step(twin, seed)
    assert_close(ours.weights, twin.weights, atol=1e-3, rtol=0)


@pytest.mark.parametrize("fused", [False, True])
def test_adams_epsilon_is_outside_the_bias_correction(fused):
    weight = torch.zeros(1, requires_grad=True)
    weight.grad = torch.tensor([1e-7])
    Optimizer({"w": weight}, OptimizerConfig(), fused).step(RATE, FINE)
    assert weight.item() == pytest.approx(-0.1 * 0.001**0.5 / 0.1 * 1e-8 / (0.001**0.5 * 1e-7 + 1e-8), rel=1e-4)


@pytest.mark.parametrize("clipping", ["none", "norm", "abs"])
@pytest.mark.parametrize("available", [True, False])
@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_fused_adam_equals_the_plain_rule(name, clipping, available, monkeypatch):
    if not available:
        monkeypatch.delattr(torch, "_fused_adam_")
    plain, fused = (
        make(fused, optimizer=name, gradient_clipping_type=clipping, weight_decay=0.1) for fused in (False, True)
    )
    assert fused.fused == available
    for seed in range(8):
        assert_close(*(step(o, seed, math.nan if seed in (0, 4) else None) for o in (fused, plain)), equal_nan=True)
        assert_close(everything(fused), everything(plain))


@pytest.mark.parametrize("name", OPTIMIZER_SETTINGS)
@pytest.mark.parametrize(("poison", "loss"), [(math.nan, 1), (math.inf, 1), (2e19, 1), (0, math.nan)])
@pytest.mark.parametrize("clipping", ["none", "norm", "abs"])
def test_a_non_finite_step_touches_nothing(name, poison, loss, clipping):
    optimizer = make(True, optimizer=name, weight_decay=0.1, gradient_clipping_type=clipping)
    assert step(optimizer, 0)[0]
    before = everything(optimizer)
    assert not step(optimizer, 1, poison, torch.tensor(float(loss)))[0]
    assert_close(everything(optimizer), before, atol=0, rtol=0)


def test_shrink_scales_the_weights_on_a_skip_only():
    shrinking, plain = make(True, nonfinite_policy="shrink"), make(True)
    for optimizer in (shrinking, plain):
        step(optimizer, 0)
        step(optimizer, 1, math.nan)
    assert_close(shrinking.weights, {name: SHRINK_FACTOR * weight for name, weight in plain.weights.items()})
    assert_close(shrinking.state(), plain.state())


def change(**options):
    optimizer = make(optimizer="sgd", **options)
    before = everything(optimizer)
    step(optimizer, 0)
    return torch.cat([(before[name] - weight).flatten() for name, weight in optimizer.weights.items()]).detach() / 0.1


def test_clipping_and_weight_decay():
    gradient = change()
    assert_close(change(gradient_clipping_type="abs", gradient_clipping_threshold=0.5), gradient.clamp(-0.5, 0.5))
    assert_close(change(gradient_clipping_type="norm"), gradient / gradient.norm())
    for threshold in (0, -1, 100):
        assert_close(change(gradient_clipping_type="norm", gradient_clipping_threshold=threshold), gradient)
    matrix = make().weights["m.weight"].detach().flatten()
    assert_close(change(weight_decay=0.5) - gradient, torch.cat([0.5 * matrix, torch.zeros(5)]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {1: 1, 1000: 1}),
        ({"learning_rate_scheduler_type": "linear", "learning_rate_decay_length": 10}, {1: 1, 6: 0.5, 10: 0.1}),
        ({"learning_rate_scheduler_type": "cosine", "learning_rate_decay_length": "3e"}, {1: 1, 5: 0.75, 7: 0.5}),
        ({"learning_rate_warmup": 9}, {1: 0.2, 4: 0.5, 9: 1, 10: 1}),
        ({"learning_rate_scheduler_type": "fixed-rate-inv-t"}, {50: 1 / 2, 150: 1 / 4}),
        (
            {"learning_rate_scheduler_type": "fixed-rate-inv-sqrt-t", "learning_rate_half_life": 2},
            {10: 1 / 2, 50: 1 / 4},
        ),
        ({"learning_rate_scheduler_type": "fixed-step", "learning_rate_schedule": "0.3:2,0.1:5"}, {2: 0.3, 3: 0.1}),
    ],
)
def test_schedules(options, expected):
    config = ScheduleConfig.build({"initial_learning_rate": 1} | options)
    rates = {t: Schedule(config, 5, 4).rate(torch.tensor(t, dtype=torch.float64)).item() for t in expected}
    assert rates == pytest.approx(expected)
