"""How a trained model translates and scores."""

import re
from dataclasses import dataclass, replace
from typing import Any

from s2s.config.common import ReadConfig
from s2s.config.kinds import COUNT, FILE, FILES, SWITCH, TEXT, Kind, choice, integer, many, number, pair, shown
from s2s.config.options import Options, option, require
from s2s.text.sentences import LANGUAGES


def _pattern(value: Any) -> str:
    try:
        return re.compile(TEXT.convert(value)).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{shown(value)} is no regular expression ({error})", "correct it") from None


def _language(value: Any) -> str:
    """A region, as in pt-BR, is left out."""
    code = re.split("[-_]", TEXT.convert(value).lower())[0]
    if code not in LANGUAGES:
        cure = f"give one of {', '.join(sorted(LANGUAGES))}: that of a related language will do"
        raise ValueError(f"there are no rules for the sentences of {shown(value)}", cure)
    return code


_PATTERNS = replace(many(Kind(_pattern, "REGEX"), split=False), accumulates=True)
_LANGUAGE = Kind(_language, "CODE")


@dataclass(frozen=True)
class CostConfig(Options):
    """From probabilities to scores."""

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
        10, integer(0), "the output's limit and expected length go by the input's length rounded up to this"
    )
    softmax_temperature: float | None = option(None, number(1e-6, 1e6), "divide the logits by this")
    ensemble_mode: str = option(
        "linear", choice("linear", "log_linear"), "average several models' probabilities, or their logarithms"
    )

    @property
    def alpha(self) -> float:
        return 1.0 if self.length_penalty_alpha is None else self.length_penalty_alpha

    def with_usual_alpha(self, alpha: float) -> "CostConfig":
        """The model's, unless one was given."""
        return replace(self, length_penalty_alpha=alpha) if self.length_penalty_alpha is None else self


@dataclass(frozen=True)
class SearchConfig(Options):
    """Search."""

    cost: CostConfig
    read: ReadConfig
    beam_size: int = option(5, integer(1, 100_000), "hypotheses kept at each step; 1 is greedy", "-b")
    nbest_size: int = option(1, COUNT, "hypotheses to return; more than 1 prints JSON")
    beam_prune: float = option(0.0, number(0, 1e30), "drop hypotheses this far behind the best finished one", "-p")
    beam_search_stop: str = option("all", choice("all", "first"), "end when all hypotheses have finished, or one")
    batch_size: int | None = option(
        None, COUNT, "sentences searched together (default: 64, or 512 on a GPU; more for beams under 4)"
    )
    max_input_len: int | None = option(
        None, integer(2, 10**6), "translate longer inputs, end marker included, in pieces (default: the model's)", "-n"
    )
    max_output_length: int | None = option(
        None, integer(1, 10**6), "most search steps, in place of the limit from the input's length"
    )
    max_output_length_num_stds: float = option(
        2.0, number(-1e3, 1e3), "deviations above the training length ratio that an output may reach"
    )
    sample: int | None = option(
        None, integer(0), "draw tokens at random, from the N likeliest if N is given", "--top-k", bare=0
    )
    top_p: float | None = option(
        None, number(0, 1, above=True), "draw tokens at random, from the likeliest that hold this probability"
    )
    seed: int | None = option(None, integer(0), "makes sampling repeatable")
    avoid_list: str | None = option(None, FILE, "phrases, one a line, that no output may hold")
    dictionary: str | None = option(None, FILE, "a file of pairs, whose answers win over the model's")
    known_words: bool = option(True, SWITCH, "answer from the model's table of training rows, if it has one")
    strip_unknown_words: bool = option(False, SWITCH, "delete <unk> from the output")
    replace_unknown: bool = option(False, SWITCH, "replace <unk> by the source word that it attends to most")
    split_sentences: bool | None = option(
        None, SWITCH, "translate each line's sentences apart (default: if the model learnt from single sentences)"
    )
    source_language: str | None = option(
        None, _LANGUAGE, "whose abbreviations and marks end no sentence (default: as the training text suggests)"
    )
    protect: bool | None = option(
        None, SWITCH, "keep numbers, addresses, placeholders and markup as they stand (default: for sentences)"
    )
    protect_pattern: tuple[str, ...] = option((), _PATTERNS, "regular expressions for other text to keep as it stands")
    fast: bool = option(False, SWITCH, "trade a little quality for speed: int8 weights, and the model's own lexicon")
    restrict_lexicon: tuple[str, ...] = option(
        (), FILES, "a lexicon from s2s.lexicon, to consider only likely words; or several as KEY:FILE"
    )
    restrict_lexicon_topk: int | None = option(None, COUNT, "entries to take for each source word (default: all)")

    def __post_init__(self) -> None:
        require(
            self.nbest_size <= self.beam_size,
            f"--nbest-size {self.nbest_size} is more than --beam-size {self.beam_size}",
            "widen the beam",
        )
        require(
            not (self.strip_unknown_words and self.replace_unknown),
            "--strip-unknown-words and --replace-unknown exclude each other",
            "drop one",
        )

    @property
    def sentences_together(self) -> int:
        """By default enough rows that a step's fixed cost counts for little."""
        return self.batch_size or max(64, 256 // self.beam_size)

    @property
    def sentences_together_on_a_gpu(self) -> int:
        return self.batch_size or 8 * self.sentences_together

    @property
    def sampling(self) -> bool:
        return self.sample is not None or self.top_p is not None


@dataclass(frozen=True)
class ScoringConfig(Options):
    """Scoring."""

    cost: CostConfig
    batch_size: int = option(500, COUNT, "most pairs scored together", "-b")
    max_seq_len: tuple[int, int] | None = option(
        None, pair(integer(2)), "cut longer sentences, end marker included, with a warning (default: cut nothing)"
    )
    score_type: str = option("neglogprob", choice("neglogprob", "logprob"), "the sign of the score")
