"""The output types of translate and score, as Sockeye prints them."""

import json
import math
import re
from typing import Any

import numpy as np

from s2s.data.codec import Codec
from s2s.data.copying import ExtendedVocabulary
from s2s.data.vocab import EOS, SPECIALS
from s2s.inference.results import Hypothesis, Request, Score, Translation
from s2s.text.known import BY_MODEL

NEED_ATTENTION = ("translation_with_alignments", "translation_with_alignment_matrix", "align_text", "align_plot")
# JSON allows these unescaped, but many readers take them for line ends. A lone surrogate cannot be encoded.
_ESCAPED = re.compile("[\x85\u2028\u2029\ud800-\udfff]")
_REMARKS = ("error", "unknown_tokens", "warnings")
_JSON = json.JSONEncoder(sort_keys=True, ensure_ascii=False, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(fields: dict[str, Any]) -> str:
    """Returns one line of valid JSON, in which an infinite score is null."""
    try:
        text = _JSON.encode(fields)
    except ValueError:
        text = _JSON.encode(_finite(fields))
    return _ESCAPED.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _by_source(hypothesis: Hypothesis, translation: Translation) -> np.ndarray:
    """Returns the attention as (source tokens, output positions), without the source's end marker."""
    assert hypothesis.attention is not None
    return hypothesis.attention[:, : len(translation.source_tokens)].T


def _links(hypothesis: Hypothesis, translation: Translation, threshold: float) -> list[list[int]]:
    return np.argwhere(_by_source(hypothesis, translation) > threshold).tolist()


def _positions(hypothesis: Hypothesis) -> list[str]:
    return [*hypothesis.tokens, *[SPECIALS[EOS]] * hypothesis.finished]


def _matrix(number: int, result: Translation) -> str:
    output, source = _positions(result), result.source_tokens
    head = [number, " ".join(output), f"{result.score:f}", " ".join(source), len(source), len(output)]
    rows = [" ".join(f"{weight:f}" for weight in row) for row in _by_source(result, result)]
    return "\n".join([" ||| ".join(map(str, head)), *rows, ""])


def _grid(result: Translation, threshold: float) -> str:
    """Draws the alignment with a row per source token and a column per output position. (?) marks a weak link."""
    output = _positions(result)
    width = max(3, len(str(len(output))))
    lines = [" ".join(str(k).center(width) for k in range(len(output))).rstrip()]
    for token, row in zip(result.source_tokens, _by_source(result, result), strict=True):
        marks = ("(*)" if weight > threshold else "(?)" if weight > 0.4 else "( )" for weight in row)
        lines.append(" ".join([*(mark.center(width) for mark in marks), token]))
    return "\n".join([*lines, " ".join(f"{k}:{token}" for k, token in enumerate(output)), ""])


def _remarks(result: Translation | Score) -> dict[str, Any]:
    """Returns the result's error, unknown tokens and warnings, leaving out those that are empty."""
    return {name: value for name in _REMARKS if (value := getattr(result, name, None))}


def translation_fields(result: Translation, nbest: bool, threshold: float, attention: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {"score": result.score, "translation": result.text, "finished": result.finished}
    if result.probability is not None or result.answered_by != BY_MODEL:
        fields |= {"probability": result.probability, "answered_by": result.answered_by}
    if nbest:
        hypotheses = result.alternatives
        if result.probability is not None:
            fields["probabilities"] = [h.probability for h in hypotheses]
        fields["translations"], fields["scores"] = [h.text for h in hypotheses], [h.score for h in hypotheses]
        fields["finished"] = [h.finished for h in hypotheses]
        fields["alignments"] = [_links(h, result, threshold) for h in hypotheses]
    if attention and result.attention is not None:
        fields |= {
            "source_tokens": result.source_tokens,
            "tokens": result.tokens,
            "attention": result.attention.tolist(),
        }
    return fields | _remarks(result)


def format_translation(
    kind: str, number: int, request: Request, result: Translation, threshold: float, seconds: float
) -> str:
    """Formats a result as any output type but JSON. For `align_plot` this is the text; the picture goes to a file."""
    match kind:
        case "score":
            return f"{result.score:.3f}"
        case "translation_with_score":
            return f"{result.score:.3f}\t{result.text}"
        case "translation_with_alignments":
            return result.text + "\t" + " ".join(f"{s}-{t}" for s, t in _links(result, result, threshold))
        case "translation_with_alignment_matrix":
            return _matrix(number, result)
        case "align_text":
            return _grid(result, threshold)
        case "benchmark":
            texts = f"input={' '.join(request.text.split())}\toutput={result.text}"
            counts = f"input_tokens={len(result.source_tokens)}\toutput_tokens={len(result.tokens)}"
            return f"{texts}\t{counts}\ttranslation_time={seconds:.4f}"
    return result.text


def format_score(kind: str, number: int, result: Score, codec: Codec, copies: bool) -> str:
    if kind == "score":
        return f"{result.score:.3f}"
    if kind == "pair_with_score":  # as the model saw them, with <unk>
        source = codec.source_vocabs[0]
        target = ExtendedVocabulary(codec, result.source_tokens) if copies else codec.target_vocab
        seen = result.source_tokens if codec.vector_size else source.decode(source.encode(result.source_tokens))
        source_text = codec.source_tokenizer.join(seen)
        target_text = codec.target_tokenizer.join(target.decode(target.encode(result.tokens)))
        return f"{result.score:.3f}\t{source_text}\t{target_text}"
    fields = {name: value for name, value in vars(result).items() if name not in ("attention", *_REMARKS)}
    attention = {} if result.attention is None else {"attention": result.attention.tolist()}
    return to_json(fields | attention | _remarks(result) | {"sentence_id": number})
