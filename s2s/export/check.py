"""Runs an ONNX file before it is written, and compares its results with those of s2s."""

import math
from random import Random

from s2s.data.codec import Codec
from s2s.data.vocab import SPECIALS, Vocabulary
from s2s.errors import S2SError
from s2s.export.runtime import OnnxTranslator
from s2s.inference.inputs import from_text
from s2s.inference.translation import TranslationPipeline

RAW_INPUT = {"split_sentences": False, "protect": False}  # so that every sample line reaches the graph

_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 25)  # in tokens
_COMMONEST = 200  # tokens to draw from
_UNKNOWN = "\u2603"  # a snowman, which few vocabularies hold
_TOLERANCE = 2e-3


def _draw(rng: Random, vocab: Vocabulary, count: int) -> list[str]:
    return rng.choices(vocab.tokens[len(SPECIALS) : _COMMONEST] or [_UNKNOWN], k=count)


def sample_lines(codec: Codec) -> list[str]:
    """Returns lines of random tokens, some of them unknown, with any factors or features that the model takes."""
    rng, lines = Random(0), []
    for length in _LENGTHS:
        tokens = _draw(rng, codec.source_vocabs[0], length) + [_UNKNOWN] * (length % 4 == 0)
        words = codec.source_tokenizer.join(tokens).split() or [_UNKNOWN]
        factors = [_draw(rng, vocab, len(words)) for vocab in codec.source_vocabs[1:]]
        line = " ".join(map("|".join, zip(words, *factors, strict=True)))
        if codec.feature_vocab:
            line += "\t" + " ".join(_draw(rng, codec.feature_vocab, 1 + length % 3))
        lines.append(line)
    return lines


def check_file(content: bytes, pipeline: TranslationPipeline) -> int:
    """Checks each sample line both in a padded batch and alone, and returns the number of lines."""
    lines = sample_lines(pipeline.codec)
    expected = list(pipeline.translate([from_text(line, pipeline.codec, "a sample line") for line in lines]))
    exported = OnnxTranslator(content, **RAW_INPUT)
    alone = [exported.translate([line])[0] for line in lines]
    for line, ours, theirs in zip(lines * 2, expected * 2, exported.translate(lines) + alone, strict=True):
        # A different text is accepted only if its score ties with ours, up to rounding.
        tolerance = _TOLERANCE if theirs.text == ours.text else 1e-5
        if not math.isclose(theirs.score, ours.score, rel_tol=tolerance, abs_tol=tolerance):
            raise S2SError(
                f"for {line!r} the ONNX file gives {theirs.text[:80]!r} (score {theirs.score:.4f}), "
                f"but s2s gives {ours.text[:80]!r} ({ours.score:.4f}), so nothing was written",
                "try another release of onnxruntime, or use --format s2s",
            )
    return len(lines)
