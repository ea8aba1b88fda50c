"""Assembles a line's hypotheses from the search results of its segments."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from s2s.config.search import SearchConfig
from s2s.data.codec import Codec
from s2s.data.vocab import UNK
from s2s.inference.best_choices import best_choices
from s2s.inference.jobs import Job
from s2s.inference.results import Hypothesis, Request
from s2s.search.allowed import AllowedOutputs
from s2s.search.penalties import final_cost
from s2s.search.task import SearchResult
from s2s.text.labels import written_by
from s2s.text.reading import LineReader
from s2s.text.restoring import Written
from s2s.text.segments import Reading
from s2s.text.tokenizers import CharTokenizer
from s2s.text.writing import joined_pieces, line_text, needs_contrasts, segment_text

Rank = Sequence[SearchResult]  # one hypothesis for each piece of a segment
_TRIES_A_HYPOTHESIS = 20  # several choices of outputs may spell the same line


@dataclass(slots=True)
class Line:
    """The state of one input line as it passes through the pipeline."""

    number: int
    request: Request
    reading: Reading
    error: str | None
    jobs: Sequence[Job] = ()  # by segment
    hypotheses: list[Hypothesis] | None = None  # set if they were assembled during the search


def _joined(parts: Sequence[Sequence[str]], separator: Sequence[str]) -> tuple[str, ...]:
    if len(parts) == 1:
        return tuple(parts[0])
    return tuple(token for part in parts if part for token in (*separator, *part))[len(separator) :]


def _surprise(probability: float) -> float:
    return -math.log(max(probability, 1e-30))


def _costs(ranks: Sequence[Rank]) -> list[float]:
    """Returns what each of a segment's outputs adds to the cost of its line, as a negative log-probability."""
    if all(found.probability is not None for rank in ranks for found in rank):
        return [sum(_surprise(found.probability or 0.0) for found in rank) for rank in ranks]
    penalties = [best.nll / best.cost if best.cost else 1.0 for best in ranks[0]]  # so the search's order is kept
    return [sum(found.cost * penalty for found, penalty in zip(rank, penalties, strict=True)) for rank in ranks]


class Assembler:
    def __init__(
        self, codec: Codec, reader: LineReader, config: SearchConfig, with_eos: bool, allowed: AllowedOutputs | None
    ) -> None:
        self.allowed = allowed
        self.source_tokenizer, self.tokenizer = codec.source_tokenizer, codec.target_tokenizer
        self.reader, self.writes_labels = reader, codec.labels is not None
        self.config = config
        self.with_eos = with_eos

    def source_tokens(self, line: Line) -> tuple[str, ...]:
        return _joined([segment.tokens for segment in line.reading.segments], self.source_tokenizer.separator)

    def _source_word(self, tokens: Sequence[str], weights: np.ndarray) -> str:
        """Returns the source word with the most total attention. For a character or subword target, returns a token."""
        if isinstance(self.tokenizer, CharTokenizer):  # then <unk> stands for less than a word
            return tokens[int(weights[: len(tokens)].argmax())]
        words = np.array(self.source_tokenizer.word_indices(tokens))
        best = np.bincount(words, weights[: len(tokens)]).argmax()
        return self.source_tokenizer.join([token for token, word in zip(tokens, words, strict=True) if word == best])

    def _steps(self, found: SearchResult) -> list[int]:
        """Returns the decoding steps whose tokens stay in the output."""
        return [k for k, token in enumerate(found.ids) if token != UNK or not self.config.strip_unknown_words]

    def _piece_output(self, job: Job, index: int, found: SearchResult, is_aligned: bool) -> Written:
        source, ids = job.tasks[index].source, found.ids
        tokens = source.target_vocab.decode(ids)
        if self.writes_labels:
            return written_by(tokens, job.segment, job.pieces[index], self.tokenizer, is_aligned)
        if self.config.strip_unknown_words:
            tokens = [tokens[k] for k in self._steps(found)]
        if not (is_aligned or self.config.replace_unknown):
            return Written(tokens)
        assert found.attention is not None
        if self.config.replace_unknown:
            for k in (k for k, token in enumerate(ids) if token == UNK):
                tokens[k] = self._source_word(source.tokens, found.attention[k])
        return Written(tokens, found.attention[self._steps(found), : len(source.tokens)].argmax(1).tolist())

    def _output(self, job: Job, rank: Rank) -> Written:
        is_aligned = bool(job.segment.kept)
        outputs = [self._piece_output(job, index, found, is_aligned) for index, found in enumerate(rank)]
        return joined_pieces(job.pieces, outputs, self.tokenizer)

    def needs_contrasts(self, job: Job) -> bool:
        return any(needs_contrasts(job.segment, self._output(job, rank), self.tokenizer) for rank in job.ranks())

    def _text(self, reading: Reading, job: Job, output: Written) -> str:
        if listed := self.allowed and self.allowed.as_listed(output.tokens):
            return listed
        contrasts = [self._output(other, rank).tokens for other in job.contrasts for rank in other.ranks()[:1]]
        return segment_text(self.reader, reading, job.segment, output, contrasts)

    def _blocks(self, line: Line, ranks: Sequence[Rank]) -> Iterator[tuple[int, range, np.ndarray]]:
        """Yields each piece's attention block, with its first row and its columns in the line's attention matrix."""
        row = column = 0
        for job, rank in zip(line.jobs, ranks, strict=True):
            for index, (piece, found) in enumerate(zip(job.pieces, rank, strict=True)):
                assert found.attention is not None
                steps = self._steps(found)
                if self.writes_labels:  # a step may write several tokens, or none
                    steps = list(self._piece_output(job, index, found, True).alignment or ())
                row += len(self.tokenizer.separator) * bool(row and piece.opens_word and steps)
                ends_line = job is line.jobs[-1] and found is rank[-1] and found.finished
                block = found.attention[steps + [len(found.ids)] * ends_line]
                yield row, range(column + piece.start, column + piece.end), block
                row += len(steps)
            column += len(job.segment.tokens) + len(self.source_tokenizer.separator)

    def attention(self, line: Line, ranks: Sequence[Rank], rows: int) -> np.ndarray:
        """Returns the line's attention matrix. The source end markers of all pieces share the last column."""
        size = len(self.source_tokens(line))
        attention = np.zeros((rows, size + self.with_eos), np.float32)
        for row, columns, block in self._blocks(line, ranks) if ranks else ():
            block = block[: rows - row]
            attention[row : row + len(block), columns.start : columns.stop] = block[:, : len(columns)]
            attention[row : row + len(block), size:] = block[:, len(columns) :]
        return attention

    def _score(self, line: Line, results: Sequence[SearchResult]) -> tuple[float, float, bool]:
        """Returns the line's score, its log-probability, and whether its output is finished."""
        if len(results) == 1:
            return results[0].cost, -results[0].nll, results[0].finished
        if not results:  # the line comes back as it stands
            return 0.0, 0.0, True
        nll = sum(found.nll for found in results)
        if not all(found.finished for found in results):
            return nll, -nll, False
        words = sum(len(found.ids) for found in results)
        expected = sum(task.expected_length for job in line.jobs for task in job.tasks)
        return float(final_cost(nll, words, expected, self.config.cost)), -nll, True

    def _hypothesis(self, line: Line, reading: Reading, ranks: Sequence[Rank], with_attention: bool) -> Hypothesis:
        texts, parts, results = [], [], list[SearchResult]()
        for job, rank in zip(line.jobs, ranks, strict=True):
            output = self._output(job, rank)
            texts.append(self._text(line.reading, job, output))
            parts.append(output.tokens)
            results += rank
        tokens = _joined(parts, self.tokenizer.separator)
        score, logprob, finished = self._score(line, results)
        attention = self.attention(line, ranks, len(tokens) + (finished and bool(ranks))) if with_attention else None
        probability = reading.probability([found.probability for found in results])
        text = line_text(reading, texts)
        return Hypothesis(text, tokens, score, logprob, finished, attention, probability=probability)

    def _choices(self, reading: Reading, by_job: Sequence[Sequence[Rank]]) -> Iterable[Sequence[int]]:
        """Lists the best choices of a rank for each searched segment, and then for each word that was looked up."""
        size, entries = self.config.nbest_size, [word.entry for word in reading.known]
        if self.config.sampling or size == 1:
            counts = [*map(len, by_job), *(1 if by_job else len(entry.answers) for entry in entries)]
            return [[min(index, count - 1) for count in counts] for index in range(min(size, max(counts, default=1)))]
        costs = [*map(_costs, by_job), *(list(map(_surprise, entry.probabilities)) for entry in entries)]
        return itertools.islice(best_choices(costs), _TRIES_A_HYPOTHESIS * size + self.config.beam_size)

    def hypotheses(self, line: Line, with_attention: bool) -> list[Hypothesis]:
        """Returns the n-best list, which holds the best combinations of the outputs of the line's segments."""
        reading = line.reading
        if line.error or not (line.jobs or reading.gaps[0].strip()):
            return []
        by_job = [job.ranks() for job in line.jobs]
        if not all(by_job):
            return []
        hypotheses: list[Hypothesis] = []
        for indices in self._choices(reading, by_job):
            ranks = [own[index] for own, index in zip(by_job, indices, strict=False)]
            variants = indices[len(by_job) :]
            chosen = reading.with_variants(variants) if any(variants) else reading
            hypothesis = self._hypothesis(line, chosen, ranks, with_attention)
            if self.config.sampling or all(hypothesis.text != other.text for other in hypotheses):
                hypotheses.append(hypothesis)
            if len(hypotheses) == self.config.nbest_size:
                break
        if len(hypotheses) > 2 and not reading.known:
            hypotheses[1:] = sorted(hypotheses[1:], key=lambda hypothesis: hypothesis.score)
        return hypotheses
