"""Reads the user's own entries, from a file of pairs in any format."""

from s2s.config.common import ReadConfig
from s2s.config.data import ParallelFiles, TableConfig
from s2s.config.options import require
from s2s.data.codec import Codec
from s2s.data.parallel import open_table, pairs_of
from s2s.data.text import SOURCE, clean
from s2s.text.characters import is_blank, squeeze
from s2s.text.known import BY_DICTIONARY, Entry, KnownWords, WordKey, word_key


def read_dictionary(path: str | None, read: ReadConfig, codec: Codec) -> KnownWords:
    """A word's rows are its variants, the best first."""
    if not path:
        return KnownWords()
    require(not (codec.vector_size or codec.factor_count), "--dictionary is for models of plain text", "drop it")
    table = open_table(ParallelFiles(pairs=path, read=read, table=TableConfig()))
    answers: dict[WordKey, dict[str, None]] = {}
    for pair in pairs_of(table):
        if not (is_blank(pair.source) or is_blank(pair.target)):
            known, unknown = codec.tag_reader.read(pair.features) if codec.feature_vocab else ([], [])
            key = word_key(clean(pair.source, codec.config, SOURCE), known + unknown)
            answers.setdefault(key, {})[squeeze(pair.target, keep_no_break=True)] = None
    require(answers, f"--dictionary {path}: no row has both a word and its answer", "give a file of pairs")
    return KnownWords({key: Entry(list(own), [1.0] * len(own), BY_DICTIONARY) for key, own in answers.items()})


def chosen_words(stored: KnownWords, with_table: bool, dictionary: KnownWords) -> KnownWords:
    return (stored if with_table else stored.without_table()).updated(dictionary)
