"""Small parts that the model is built from. Weights start empty: they are initialised or loaded later."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s.backends.dropout import DRAWS_A_WORD, mask_rule, random_words
from s2s.backends.protocols import Map, Norm
from s2s.backends.reference import Backend, normalize, scaled
from s2s.config.model import DropoutConfig


def parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = parameter(outputs, inputs)
        self.bias = parameter(outputs) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    def through(self, backend: Backend, x: Tensor) -> Tensor:
        return backend.linear(x, self.weight, self.bias)

    def in_loop(self, backend: Backend) -> Map:
        return backend.loop_linear(self.weight, self.bias)


class LayerNorm(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.gain = parameter(size)
        self.offset = parameter(size)

    @property
    def weights(self) -> Norm:
        return self.gain, self.offset

    def forward(self, x: Tensor) -> Tensor:
        return normalize(x, self.weights)


def optional_norm(wanted: bool, size: int) -> nn.Module:
    return LayerNorm(size) if wanted else nn.Identity()


def lhuc_scale(lhuc: Tensor | None) -> Tensor | None:
    """Returns LHUC's scale for each hidden unit (Vilar, 2018), or None without LHUC."""
    return None if lhuc is None else 2 * lhuc.sigmoid()


def for_rows(by_sentence: Tensor, rows: int) -> Tensor:
    """Repeats each sentence's row for its hypotheses, from (B, ...) to (B * K, ...)."""
    return by_sentence[:, None].expand(-1, rows // len(by_sentence), *by_sentence.shape[1:]).flatten(0, 1)


def dropout_mask(like: Tensor, rate: float, *shape: int) -> Tensor | None:
    """Returns a mask of zeros and 1 / (1 - rate), or None for a rate of 0. The default shape is that of `like`."""
    if rate == 0:
        return None
    size = torch.Size(shape or like.shape)
    least, scale = mask_rule(rate)
    if not like.is_cpu:  # this takes half as many kernel launches
        return like.new_empty(size).bernoulli_(1 / scale).mul_(scale)
    bits = random_words(-(-size.numel() // DRAWS_A_WORD))
    draws = bits.view(torch.int16)[: size.numel()].view(size).to(like.dtype)
    return draws.ge_(least).mul_(scale)


def dropout(x: Tensor, rate: float) -> Tensor:
    return scaled(x, dropout_mask(x, rate))


class Rates(NamedTuple):
    """The dropout rates of the encoder or the decoder."""

    embed: float = 0.0
    inputs: float = 0.0
    states: float = 0.0
    recurrent: float = 0.0
    word: float = 0.0
    output: float = 0.0  # on the encoder's output, or on the decoder's output joined with the context


def rates_of(dropout: DropoutConfig | None, side: int) -> Rates:
    """Returns the dropout rates of the encoder (side 0) or the decoder (side 1)."""
    if dropout is None:
        return Rates()
    return Rates(
        embed=dropout.embed_dropout[side],
        inputs=dropout.rnn_dropout_inputs[side],
        states=dropout.rnn_dropout_states[side],
        recurrent=dropout.rnn_dropout_recurrent[side],
        word=dropout.word_dropout[side],
        output=(dropout.encoder_output_dropout, dropout.rnn_decoder_hidden_dropout)[side],
    )


def drop_embeddings(embedded: Tensor, rates: Rates) -> Tensor:
    """Applies dropout to embeddings (T, B, E), both to single elements and to whole words."""
    return scaled(dropout(embedded, rates.embed), dropout_mask(embedded, rates.word, *embedded.shape[:2], 1))
