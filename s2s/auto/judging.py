"""Weighs and calibrates an ensemble on held-out rows, and says how well it does on them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from s2s.auto.answers import Answerer
from s2s.auto.together import with_weights
from s2s.auto.weighing import Candidates, fitted_calibration, fitted_doubt, fitted_weights
from s2s.auto.words import Word, WordRows
from s2s.config.kinds import shown
from s2s.data.text import TARGET, clean
from s2s.files.logs import BRIEF, log_quoting
from s2s.model.description import Model
from s2s.text.known import WordKey

logger = logging.getLogger("s2s.auto")

MOST_JUDGED = 2000  # words
_ERRORS_SHOWN = 5


class Verdict(NamedTuple):
    model: Model  # with its weights and its calibration
    doubt: float  # as `fitted_doubt` gives it
    summary: list[str]
    errors: list[str]  # they quote the rows

    def show(self) -> None:
        for line in self.summary:
            logger.info("%s", line, extra=BRIEF)
        if self.errors:
            log_quoting(logger, logging.INFO, "Some errors are shown on the console.", "\n".join(self.errors), True)


def _errors(rows: WordRows, words: Sequence[Word], answers: Sequence[str]) -> list[str]:
    wrong = [(word, answer) for word, answer in zip(words, answers, strict=True) if not rows.credit(word, answer)]
    lines = []
    for word, answer in Random(0).sample(wrong, min(len(wrong), _ERRORS_SHOWN)):
        source = " ".join(filter(None, (word.request.text, word.request.features)))
        lines.append(f"  {shown(source)} gave {shown(answer)}, not {shown(word.commonest)}")
    return ["Some of its errors:", *lines] if lines else []


def judge(
    model: Model,
    answerer_of: Callable[[Model], Answerer],
    rows: WordRows,
    taught: Mapping[WordKey, Word],
    with_table: bool,
) -> Verdict:
    """`taught` are the words that it was trained on. A table would give each of them its commonest target."""
    text = model.description.codec.config
    words = rows.words(text)
    words = Random(0).sample(words, MOST_JUDGED) if len(words) > MOST_JUDGED else words

    answerer, new = answerer_of(model), [word for word in words if word.key not in taught]
    model = with_weights(model, fitted_weights(answerer, Candidates.of(rows, new, answerer.translate(new))))
    results = answerer_of(model).translate(words)
    looked_up = [taught[word.key].commonest if word.key in taught else None for word in words]
    answers = [(with_table and known) or result.text for known, result in zip(looked_up, results, strict=True)]
    by_model = [k for k, result in enumerate(results) if result.text == answers[k]]
    calibration = fitted_calibration(Candidates.of(rows, [words[k] for k in by_model], [results[k] for k in by_model]))
    doubt = fitted_doubt([word for word, a, b in zip(words, answers, results, strict=True) if a != b.text], taught)

    total = sum(map(rows.count, words))

    def accuracy(outputs: Sequence[str]) -> str:
        return f"{sum(map(rows.credit, words, outputs)) / total:.1%}"

    copies = [clean(word.request.text, text, TARGET) for word in words]
    summary = [
        f"Accuracy on {total:,} held-out {'rows' if rows.is_running_text else 'words'}: {accuracy(answers)}",
        f"  copying the input: {accuracy(copies)}",
        f"  a look-up in the training rows, or else a copy: "
        f"{accuracy([known or copy for known, copy in zip(looked_up, copies, strict=True)])}",
    ]
    model = Model(replace(model.description, calibration=calibration), model.network)
    return Verdict(model, doubt, summary, _errors(rows, words, answers))
