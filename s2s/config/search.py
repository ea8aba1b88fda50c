"""The options for translating and scoring with a trained model."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from s2s.config.common import ReadConfig
from s2s.config.kinds import COUNT, FILE, FILES, SWITCH, TEXT, Kind, choice, integer, many, number, pair, shown
from s2s.config.options import Options, flag, option, require
from s2s.text.sentences import LANGUAGES

USUAL_MARGIN = 5.0  # the --beam-margin of a word ensemble. Hypotheses further behind hardly change its probabilities


def _pattern(value: Any) -> str:
    try:
        return re.compile(TEXT.convert(value)).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{shown(value)} is no regular expression ({error})", "correct it") from None


def _language(value: Any) -> str:
    """Returns the language code without its region, so that pt-BR becomes pt."""
    code = re.split("[-_]", TEXT.convert(value).lower())[0]
    if code not in LANGUAGES:
        cure = f"give one of {', '.join(sorted(LANGUAGES))}: that of a related language will do"
        raise ValueError(f"there are no rules for the sentences of {shown(value)}", cure)
    return code


def _file_or_outputs(value: Any) -> str | tuple[str, ...]:
    if isinstance(value, str | os.PathLike) or not isinstance(value, Iterable):
        return FILE.convert(value)
    outputs = tuple(value)
    if not set(map(type, outputs)) <= {str}:
        raise ValueError("expected a file, or a list of strings")
    return outputs


_FILE_OR_OUTPUTS = replace(FILE, convert=_file_or_outputs)
_PATTERNS = replace(many(Kind(_pattern, "REGEX"), split=False), accumulates=True)
_LANGUAGE = Kind(_language, "CODE")


@dataclass(frozen=True)
class CostConfig(Options):
    """Hypothesis scores."""

    length_penalty_alpha: float | None = option(
        None, number(-10, 10), "exponent of the length penalty; 0 turns it off (default: 1, or 0 with transducers)"
    )
    length_penalty_beta: float = option(0.0, number(0, 1e6), "added to the length inside the penalty")
    brevity_penalty_type: str = option(
        "none", choice("none", "constant", refused=("learned",)), "penalise outputs shorter than expected"
    )
    brevity_penalty_weight: float = option(1.0, number(0, 1e6), "strength of the brevity penalty")
    brevity_penalty_constant_length_ratio: float = option(
        0.0, number(0, 1e6), "expected output length over input length; 0 takes the training mean"
    )
    bucket_width: int = option(
        10, integer(0), "round input lengths up to a multiple of this for the maximum and expected output length"
    )
    softmax_temperature: float | None = option(None, number(1e-6, 1e6), "divide the logits by this")
    ensemble_mode: str = option(
        "linear", choice("linear", "log_linear"), "average several models' probabilities, or their logarithms"
    )

    @property
    def alpha(self) -> float:
        return 1.0 if self.length_penalty_alpha is None else self.length_penalty_alpha

    def with_usual_alpha(self, alpha: float) -> "CostConfig":
        """Returns a config with `alpha`, the model's default length penalty, unless the user gave one."""
        return replace(self, length_penalty_alpha=alpha) if self.length_penalty_alpha is None else self


@dataclass(frozen=True)
class SearchConfig(Options):
    """Search."""

    cost: CostConfig
    read: ReadConfig
    beam_size: int = option(5, integer(1, 100_000), "hypotheses kept at each step; 1 is greedy", "-b")
    nbest_size: int = option(1, integer(1, 100_000), "hypotheses to return, as JSON; the beam widens to hold them")
    beam_prune: float = option(0.0, number(0, 1e30), "drop hypotheses this far behind the best finished one", "-p")
    beam_margin: float | None = option(
        None, number(0, 1e30), "drop hypotheses this far behind the likeliest; 0 keeps all (default: the model's)"
    )
    beam_search_stop: str = option("all", choice("all", "first"), "end when all hypotheses have finished, or one")
    batch_size: int | None = option(
        None, COUNT, "sentences searched together (default: 64, or 512 on a GPU; more for beams under 4)"
    )
    max_input_len: int | None = option(
        None, integer(2, 10**6), "translate longer inputs, end marker included, in pieces (default: the model's)", "-n"
    )
    max_output_length: int | None = option(
        None, integer(1, 10**6), "maximum search steps (default: based on the input's length)"
    )
    max_output_length_num_stds: float = option(
        2.0, number(-1e3, 1e3), "outputs may exceed the training length ratio by this many standard deviations"
    )
    sample: int | None = option(
        None, integer(0), "sample tokens, from the N likeliest if N is given", "--top-k", bare=0
    )
    top_p: float | None = option(
        None, number(0, 1, above=True), "sample from the likeliest tokens that add up to this probability"
    )
    seed: int | None = option(None, integer(0), "random seed for sampling")
    avoid_list: str | None = option(None, FILE, "phrases, one per line, that no output may contain")
    allowed_outputs: str | tuple[str, ...] | None = option(
        None, _FILE_OR_OUTPUTS, "search only among these outputs, one per line"
    )
    word_separator: str | None = option(None, replace(TEXT, metavar="MARK"), "put this between the phones of two words")
    dictionary: str | None = option(None, FILE, "a file of pairs that override the model's outputs")
    known_words: bool = option(True, SWITCH, "look inputs up in the model's stored training rows, if any")
    strip_unknown_words: bool = option(False, SWITCH, "delete <unk> from the output")
    replace_unknown: bool = option(False, SWITCH, "replace <unk> by the source word that it attends to most")
    split_sentences: bool | None = option(
        None, SWITCH, "translate a line sentence by sentence (default: if the model was trained on single sentences)"
    )
    source_language: str | None = option(
        None, _LANGUAGE, "language for splitting sentences (default: guessed from the training text)"
    )
    protect: bool | None = option(
        None, SWITCH, "copy numbers, addresses, placeholders and markup unchanged (default: for sentences)"
    )
    protect_pattern: tuple[str, ...] = option((), _PATTERNS, "regular expressions for other text to copy unchanged")
    fast: bool = option(False, SWITCH, "trade a little quality for speed: int8 weights, and the model's own lexicon")
    restrict_lexicon: tuple[str, ...] = option(
        (), FILES, "a lexicon from s2s.lexicon, to consider only likely words; or several as KEY:FILE"
    )
    restrict_lexicon_topk: int | None = option(None, COUNT, "entries to take for each source word (default: all)")

    def __post_init__(self) -> None:
        object.__setattr__(self, "beam_size", max(self.beam_size, self.nbest_size))
        require(
            not (self.strip_unknown_words and self.replace_unknown),
            "--strip-unknown-words and --replace-unknown exclude each other",
            "drop one",
        )
        for name in ("split_sentences", "protect", "protect_pattern") if self.allowed_outputs else ():
            require(not getattr(self, name), f"--allowed-outputs and {flag(name)} exclude each other", "drop one")
        require(
            (self.word_separator or "").isprintable(), "--word-separator holds a tab or a line break", "give a mark"
        )

    def with_usual_margin(self, margin: float) -> "SearchConfig":
        """Returns a config with the model's `margin`, unless the user gave one or wants less likely outputs too."""
        cost = self.cost
        is_reranked = cost.alpha or cost.brevity_penalty_type != "none" or cost.softmax_temperature
        wants_others = self.nbest_size > 1 or self.beam_size > SearchConfig.beam_size or self.allowed_outputs
        usual = 0.0 if is_reranked or wants_others else margin
        return replace(self, beam_margin=usual) if self.beam_margin is None else self

    @property
    def sentences_together(self) -> int:
        """Returns the batch size. The default has enough hypotheses to amortise a step's fixed cost."""
        return self.batch_size or max(64, 256 // self.beam_size)

    @property
    def sentences_together_on_a_gpu(self) -> int:
        return self.batch_size or 8 * self.sentences_together

    def can_be_calibrated(self, needs_full_beam: bool) -> bool:
        """Returns whether the search keeps the best output's competitors. Without them, it would seem too sure."""
        nearest = min(filter(None, (self.beam_margin, self.beam_prune)), default=math.inf)
        keeps_enough = nearest == math.inf if needs_full_beam else nearest >= USUAL_MARGIN
        return self.beam_size >= SearchConfig.beam_size and self.beam_search_stop == "all" and keeps_enough

    @property
    def sampling(self) -> bool:
        return self.sample is not None or self.top_p is not None


@dataclass(frozen=True)
class ScoringConfig(Options):
    """Scoring."""

    cost: CostConfig
    batch_size: int = option(500, COUNT, "maximum pairs in a batch", "-b")
    max_seq_len: tuple[int, int] | None = option(
        None, pair(integer(2)), "truncate to this length, end marker included, with a warning (default: never)"
    )
    score_type: str = option("neglogprob", choice("neglogprob", "logprob"), "the sign of the score")
