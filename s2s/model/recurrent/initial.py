"""Initial weights, as Sockeye draws them."""

import math

import torch
from torch import Tensor, nn

from s2s.config.model import InitConfig
from s2s.model.recurrent.embeddings import Embeddings
from s2s.rnn import Cell


def _init_matrix(weight: Tensor, config: InitConfig) -> None:
    if config.weight_init == "uniform":
        weight.uniform_(-config.weight_init_scale, config.weight_init_scale)
        return
    rows, columns = weight.shape
    fan = {"in": columns, "out": rows, "avg": (rows + columns) / 2}[config.weight_init_xavier_factor_type]
    scale = math.sqrt(config.weight_init_scale / fan)
    if config.weight_init_xavier_rand_type == "uniform":
        weight.uniform_(-scale, scale)
    else:
        weight.normal_(0, scale)


def _init_cell(cell: Cell, config: InitConfig) -> None:
    weight, size = cell.recurrent.weight, cell.size
    if config.rnn_h2h_init == "orthogonal":
        # Without gates to damp it, a gain above 1 would make the state grow at every step.
        nn.init.orthogonal_(weight, gain=1.0 if cell.kind.family == "rnn" else 1.414)
    elif config.rnn_h2h_init == "orthogonal_stacked":
        weight.copy_(torch.eye(size, cell.output_size).repeat(len(weight) // size, 1))
    if cell.kind.family != "lstm":
        return
    if cell.kind.norm == "gate":  # the gate's layer norm would cancel a bias
        cell.get_parameter("norms.f.offset").fill_(config.rnn_forget_bias)
    else:
        cell.get_parameter("input.bias")[size : 2 * size] = config.rnn_forget_bias


@torch.no_grad()
def initialize(model: nn.Module, embeddings: Embeddings, config: InitConfig) -> None:
    """Initialises every parameter, from torch's global generator."""
    for name, weight in model.named_parameters():
        if name.endswith((".gain", ".scale")):
            weight.fill_(1)
        elif name.endswith(".lhuc"):
            weight.uniform_(-0.1, 0.1)
        elif weight.dim() < 2:
            weight.zero_()
        else:
            _init_matrix(weight.flatten(1), config)
    for module in model.modules():
        if isinstance(module, Cell):
            _init_cell(module, config)
    if config.embed_weight_init == "normal":
        source, target = embeddings.source, embeddings.target
        tables = [target] if source is None else [source, target]
        for table in tables:
            table.normal_(0, len(tables[0]) ** -0.5)
