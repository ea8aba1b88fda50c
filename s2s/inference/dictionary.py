"""Reads the user's dictionary from a file of pairs in any format, and chooses the known words to look up."""

import logging
from dataclasses import replace

from s2s.config.common import ReadConfig
from s2s.config.data import ROLES, ParallelFiles, TableConfig
from s2s.config.options import require
from s2s.data.formats.filled import filled_columns
from s2s.data.parallel import open_table, pairs_of
from s2s.data.text import SOURCE, clean
from s2s.errors import InputError
from s2s.files.logs import BRIEF
from s2s.inference.familiarity import familiarity
from s2s.model.description import Description
from s2s.text.characters import is_blank, squeeze
from s2s.text.known import KnownWords, word_key

logger = logging.getLogger("s2s.inference")

_FAR_MORE_FAMILIAR, _FEWEST_TO_JUDGE = 3, 3  # a ratio, and a number of rows


def read_dictionary(path: str | None, read: ReadConfig, description: Description) -> dict[str, str]:
    """Returns entries for `KnownWords.dictionary`. Rows with the same word are its variants, the best first."""
    if not path:
        return {}
    codec = description.codec
    require(not (codec.vector_size or codec.factor_count), "--dictionary is for models of plain text", "drop it")
    try:
        table = open_table(ParallelFiles(pairs=path, read=read, table=TableConfig()), codec.columns)
    except InputError as error:  # --columns is about the command's other files
        raise error.with_cure("keep only its words and their answers") if "--columns" in error.cure else error from None
    is_corrected = any(own.outputs[0] == table.layout.target for own in filled_columns(table.header) if own.added[1:])
    sides = (table.sample.column(k).filled for k in table.layout[:2])
    of_sources, of_targets = (familiarity(description.text_model(), cells) for cells in sides)
    is_named = table.sample.find(ROLES[:2]) or table.sample.find(codec.columns.names)
    require(
        of_targets <= _FAR_MORE_FAMILIAR * of_sources or is_named or table.sample.count < _FEWEST_TO_JUDGE,
        f"--dictionary {path}: its answers are far more like the model's inputs than its words are",
        "swap its columns, or give it a header that names them `source` and `target`",
    )
    answers: dict[str, dict[str, None]] = {}
    for pair in pairs_of(table):
        if not (is_blank(pair.source) or is_blank(pair.target)):
            known, unknown = codec.tag_reader.read(pair.features) if codec.feature_vocab else ([], [])
            key = word_key(clean(pair.source, codec.config, SOURCE), known + unknown)
            answers.setdefault(key, {})[squeeze(pair.target, keep_no_break=True)] = None
            if is_corrected and len(answers[key]) > 1:
                problem = (
                    f"--dictionary {path}, line {pair.line}: an earlier row has the same source and another output"
                )
                raise InputError(problem, "correct all rows of that source alike")
    require(answers, f"--dictionary {path}: no row has both a word and its answer", "give a file of pairs")
    return {key: "\t".join(variants) for key, variants in answers.items()}


def chosen_words(stored: KnownWords, with_table: bool, dictionary: dict[str, str]) -> KnownWords:
    """Returns a model's known words with the user's entries added, which override those in the stored dictionary."""
    known = stored if with_table else stored.without_table()
    return replace(known, dictionary={**known.dictionary, **dictionary})


def log_known_words(known: KnownWords, holder: str) -> None:
    """Logs how much of the user's text a model or an export contains. `holder` is the subject of the message."""
    if known.table:
        message = "%s holds %s training rows as text, for %s words; --no-known-words leaves them out."
        logger.info(message, holder, f"{known.row_count:,}", f"{len(known.table):,}", extra=BRIEF)
    if known.dictionary:
        logger.info("%s holds a dictionary of size %s.", holder, f"{len(known.dictionary):,}", extra=BRIEF)
