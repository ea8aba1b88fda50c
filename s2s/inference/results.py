"""The requests and the results of translating and scoring."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from s2s.data.vectors import Vectors


@dataclass(slots=True)
class Request:
    """One line to translate. Each factor is a string with a value for each word of `text`."""

    text: str
    factors: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()  # phrases that the output must hold
    avoid: tuple[str, ...] = ()  # phrases that it must not
    extra: dict[str, Any] = field(default_factory=dict)  # echoed in JSON output
    features: str = ""  # tags, with the model's separator between them
    vectors: Vectors | None = field(default=None, compare=False)  # for a model that reads arrays; `text` names them
    line: int = field(default=0, compare=False)  # in a file


@dataclass(frozen=True)
class Hypothesis:
    """One output of the search.

    `score` is a cost, so lower is better: minus `logprob`, divided by the length penalty. An output
    that the length limit cut short is not `finished`, and its score is not divided.

    `attention`, if asked for, has a row for each token (and one for the end marker, if finished) and
    a column for each source token (and one for the source's end marker).

    `probability` is the chance that the text is right. It is None unless the model has been calibrated.
    """

    text: str
    tokens: tuple[str, ...]
    score: float
    logprob: float
    finished: bool
    attention: np.ndarray | None = field(compare=False)
    probability: float | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Translation(Hypothesis):
    """The best output for a line. `alternatives` is the n-best list, which starts with that output.

    A blank line, or one with an `error`, has empty text and an infinite score. A line that is passed through
    unchanged, such as a lone number, has no tokens and the score 0. Tokens are those that the model read and wrote,
    so they have stand-ins where the text has numbers or addresses.

    `unknown_tokens` are the source tokens that the model lacks. `warnings` are sentences that give every
    reason to doubt the output: such tokens, a source that was respelt or split, an output that was cut short.

    `answered_by` is "model", "table" or "dictionary". An answer that was looked up has no tokens, and the score 0.
    If the line is one word that was looked up, `variants` has all its answers.

    `is_partial` says that a word model could not read all of the line. Such an answer has no probability.
    """

    source_tokens: tuple[str, ...]
    alternatives: tuple[Hypothesis, ...]
    error: str | None = None
    unknown_tokens: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    answered_by: str = "model"
    is_partial: bool = False
    variants: tuple[str, ...] = ()


@dataclass(frozen=True)
class Score:
    """How likely a target is. The last entry of `token_logprobs` and last row of `attention` are the end marker's.

    A pair with a blank side has the worst score there is, and no token values.
    `unknown_tokens` are the tokens that the model lacks, source before target. `warnings` are as in `Translation`.
    """

    score: float
    logprob: float
    source_tokens: tuple[str, ...]
    tokens: tuple[str, ...]
    token_logprobs: tuple[float, ...]
    attention: np.ndarray | None = field(compare=False)
    unknown_tokens: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
