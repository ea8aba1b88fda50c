"""Lists a system's wrong outputs, and counts what it confuses."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rapidfuzz.distance import Levenshtein

from s2s.metrics.evaluation import Evaluation
from s2s.metrics.scores import numbered_words

_CONFUSIONS_SHOWN = 20


def confusions(output: Sequence[str], reference: Sequence[str]) -> list[tuple[Sequence[str], Sequence[str]]]:
    """Returns each stretch in which the two differ. Edits that touch each other count as one."""
    found, written, wanted = [], 0, 0
    for start, place, size in Levenshtein.editops(*numbered_words(output, reference)).as_matching_blocks():
        if (start, place) != (written, wanted):
            found.append((output[written:start], reference[wanted:place]))
        written, wanted = start + size, place + size
    return found


def error_tables(evaluation: Evaluation, line_numbers: Iterable[int]) -> Iterator[Sequence[str]]:
    """Yields the rows of two tables, each after an empty row: the wrong rows, and the commonest confusions.

    A wrong output is compared with its nearest reference, by characters for CER and otherwise by words or phones.
    """
    separator = "" if any(metric.name == "cer" for metric in evaluation.metrics) else " "
    counts = Counter[tuple[str, str]]()
    yield from [(), ("line", "source", "output", "reference")]
    for item, line in zip(evaluation.items.every(), line_numbers, strict=False):
        if not item.counts or evaluation.rank_of_right(item, 0) == 1:
            continue
        texts = item.outputs[0], min(item.references, key=lambda text: Levenshtein.distance(item.outputs[0], text))
        yield str(line), item.source, *texts
        cased = map(str.lower, texts) if evaluation.config.lowercase else texts
        for written, wanted in confusions(*(text.split() if separator else text for text in cased)):
            counts[separator.join(written), separator.join(wanted)] += 1
    yield from [(), ("times", "output", "reference")]
    for (written, wanted), count in counts.most_common(_CONFUSIONS_SHOWN):
        yield str(count), repr(written), repr(wanted)
