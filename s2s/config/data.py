"""Where training text comes from, and how it becomes token ids."""

from dataclasses import dataclass

from s2s.config.common import ReadConfig
from s2s.config.kinds import COUNT, FILE, FILES, FOLDER, SWITCH, choice, integer, pair
from s2s.config.options import Options, option, require


@dataclass(frozen=True)
class TextConfig(Options):
    """Text handling, kept in the model."""

    tokenizer: tuple[str, str] = option(
        ("word", "word"), pair(choice("word", "char", "bpe", "unigram")), "how text is cut, source:target"
    )
    lowercase: bool = option(False, SWITCH, "lowercase both sides")
    unicode_normalization: tuple[str, str] = option(
        ("nfc", "nfc"),
        pair(choice("nfc", "nfd", "none")),
        "compose accents, split them off or leave them, source:target",
    )


@dataclass(frozen=True)
class VocabConfig(Options):
    """Vocabularies."""

    shared_vocab: bool = option(False, SWITCH, "one vocabulary, and one subword model, for both sides")
    subword_vocab_size: tuple[int, int] = option(
        (8000, 8000), pair(integer(5, 10**7)), "most subwords to learn, source:target"
    )
    num_words: tuple[int, int] = option(
        (0, 0), pair(integer(0)), "keep this many commonest tokens, source:target; 0 keeps all"
    )
    word_min_count: tuple[int, int] = option((1, 1), pair(COUNT), "rarer tokens become <unk>, source:target")
    pad_vocab_to_multiple_of: int | None = option(
        None, integer(1, 2**20), "add unused entries until the size divides by this"
    )
    source_vocab: str | None = option(None, FILE, "use this JSON vocabulary for the source")
    target_vocab: str | None = option(None, FILE, "use this JSON vocabulary for the target")
    source_factor_vocabs: tuple[str, ...] = option((), FILES, "use these JSON vocabularies for the factors")


@dataclass(frozen=True)
class ParallelFiles:
    """One parallel text: two files with optional factors, or a TSV file."""

    source: str | None = None
    target: str | None = None
    factors: tuple[str, ...] = ()
    pairs: str | None = None
    encoding: str = "utf-8"
    quoting: str = "auto"
    header: str = "auto"

    def check(self, prefix: str) -> None:
        two_files = f"--{prefix}source and --{prefix}target"
        if self.pairs:
            require(
                not (self.source or self.target or self.factors),
                f"--{prefix}pairs replaces {two_files}, and takes no factors",
                "give one or the other",
            )
        else:
            require(
                self.source and self.target,
                f"the {prefix.rstrip('-') or 'training'} text is missing",
                f"give {two_files}, or --{prefix}pairs",
            )

    @property
    def name(self) -> str:
        return self.pairs or f"{self.source} and {self.target}"


@dataclass(frozen=True)
class CorpusConfig(Options):
    """Training text."""

    read: ReadConfig
    source: str | None = option(None, FILE, "source text, a sentence a line", "-s")
    target: str | None = option(None, FILE, "target text, line by line with the source", "-t")
    source_factors: tuple[str, ...] = option((), FILES, "files with one feature for each source word", "-sf")
    pairs: str | None = option(None, FILE, "both sides as a two-column TSV file")
    pairs_quoting: str = option(
        "auto", choice("auto", "csv", "none"), "whether TSV cells are quoted as by a spreadsheet"
    )
    pairs_header: str = option("auto", choice("auto", "yes", "no"), "whether TSV files start with a header row")
    max_seq_len: tuple[int, int] = option(
        (99, 99), pair(integer(1, 10**6)), "drop pairs with more tokens than this, source:target"
    )

    def files(self) -> ParallelFiles:
        reading = self.read.encoding, self.pairs_quoting, self.pairs_header
        return ParallelFiles(self.source, self.target, self.source_factors, self.pairs, *reading)


@dataclass(frozen=True)
class TrainDataConfig(Options):
    """Prepared and validation data."""

    corpus: CorpusConfig
    text: TextConfig
    vocab: VocabConfig
    prepared_data: str | None = option(None, FOLDER, "train from a folder made by s2s.prepare_data", "-d")
    validation_source: str | None = option(None, FILE, "source text of the validation set", "-vs")
    validation_target: str | None = option(None, FILE, "its reference text", "-vt")
    validation_source_factors: tuple[str, ...] = option((), FILES, "its factor files", "-vsf")
    validation_pairs: str | None = option(None, FILE, "the validation set as a two-column TSV file")

    def __post_init__(self) -> None:
        corpus = self.corpus
        if self.prepared_data:
            require(
                not (corpus.source or corpus.target or corpus.pairs or corpus.source_factors),
                "--prepared-data replaces --source, --target, --source-factors and --pairs",
                "give one or the other",
            )
        else:
            corpus.files().check("")
        self.validation_files().check("validation-")

    def validation_files(self) -> ParallelFiles:
        names = self.validation_source, self.validation_target, self.validation_source_factors, self.validation_pairs
        return ParallelFiles(*names, self.corpus.read.encoding, self.corpus.pairs_quoting, self.corpus.pairs_header)
