"""An edit transducer's lattice, in plain operators.

At the point (i, t), i source tokens have been read and t target tokens written. Its moves are the columns:

| Column | Move | Writes | Reads |
|---|---|---|---|
| 0 | DELETE; at the source's end marker, END | | one |
| 1 | COPY | the source's token | one |
| 2 + c | INSERT c | c | |
| 2 + V + c | SUBSTITUTE c | c | one |

`alpha` is the log-probability of each i, given the tokens written so far (Graves, 2012).
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

DELETE, COPY, INSERT = range(3)
NEVER = -1e4  # stands for log 0, and keeps gradients finite; as in lattice.c
LEAST_LOGPROB = -69.0  # reported for each token of a target that no path writes


class Lattice(NamedTuple):
    lengths: Tensor  # (B,): the sources' lengths, with their end markers
    copy_ids: Tensor  # (B, S): what COPY writes at each position, or -1. Only COPY writes an id of V or more
    labels: Tensor  # (B, T): the targets
    steps: Tensor  # (B,): the targets' lengths, with a last step for END


def closed_moves(lengths: Tensor, copy_ids: Tensor, moves: int) -> Tensor:
    """Returns a mask (B, S, moves) to add to the logits: NEVER for a move that cannot be made at a position, else 0."""
    columns = torch.arange(moves, device=lengths.device)
    is_last = (torch.arange(copy_ids.shape[1], device=lengths.device) == lengths[:, None] - 1)[..., None]
    substitutes = columns >= INSERT + (moves - INSERT) // 2
    return NEVER * ((is_last & substitutes) | ((is_last | (copy_ids < 0)[..., None]) & (columns == COPY)))


def first_alpha(like: Tensor) -> Tensor:
    """Returns the initial alpha (N, S), in which nothing has been read."""
    return F.pad(like.new_zeros(len(like), 1), (0, like.shape[1] - 1), value=NEVER)


def after_deletions(alpha: Tensor, deletions: Tensor, lengths: Tensor) -> Tensor:
    """Returns the log-probability (N, S) of passing each position before the next token is written."""
    before = F.pad(deletions[:, :-1].cumsum(1), (1, 0))
    padding = torch.arange(alpha.shape[1], device=alpha.device) >= lengths[:, None]
    return (before + (alpha - before).logcumsumexp(1)).masked_fill(padding, NEVER)


def after_writing(passed: Tensor, logprobs: Tensor, rows: Tensor, tokens: Tensor, copy_ids: Tensor) -> Tensor:
    """Returns the next alpha (N, S), unnormalised. `rows` gives each token's row of `passed` and of `logprobs`."""
    size = (logprobs.shape[-1] - INSERT) // 2
    column, is_oov = INSERT + tokens.clamp(max=size - 1), (tokens >= size)[:, None]
    inserted = logprobs[rows, :, column].masked_fill(is_oov, NEVER)
    substituted = logprobs[rows, :, column + size].masked_fill(is_oov, NEVER)
    copied = logprobs[rows, :, COPY].masked_fill(copy_ids != tokens[:, None], NEVER)
    moved_on = passed[rows] + substituted.logaddexp(copied)
    return (passed[rows] + inserted).logaddexp(F.pad(moved_on[:, :-1], (1, 0), value=NEVER))


def forward_algorithm(logits: Tensor, lattice: Lattice) -> tuple[Tensor, Tensor]:
    """Returns the total nll for `logits` (B, T, S, moves), and each token's log-probability (B, T), 0 at padding.

    A pair that no path writes adds nothing to the nll.
    """
    lengths, copy_ids, labels, steps = lattice
    logprobs = (logits + closed_moves(lengths, copy_ids, logits.shape[-1])[:, None]).log_softmax(-1)
    rows = torch.arange(len(labels), device=labels.device)
    alpha, by_step = first_alpha(logprobs[:, 0, :, DELETE]), []
    for t, moves in enumerate(logprobs.unbind(1)):
        passed = after_deletions(alpha, moves[..., DELETE], lengths)
        alpha = after_writing(passed, moves, rows, labels[:, t], copy_ids)
        written, ended = alpha.logsumexp(1), (passed + moves[..., DELETE])[rows, lengths - 1]
        alpha = alpha - written[:, None]
        by_step.append(torch.where(steps == t + 1, ended, written))
    is_real = torch.arange(labels.shape[1], device=labels.device) < steps[:, None]
    by_token = torch.stack(by_step, 1) * is_real
    is_possible = by_token.amin(1, keepdim=True) > NEVER / 2
    return -(by_token * is_possible).sum(), torch.where(is_possible, by_token.detach(), LEAST_LOGPROB * is_real)
