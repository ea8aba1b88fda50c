"""Where training text comes from, and how it becomes token ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from s2s.config.common import ReadConfig
from s2s.config.kinds import (
    ALL_FILES,
    COUNT,
    FILE,
    FILES,
    FOLDER,
    SIDES,
    SWITCH,
    TEXT,
    Kind,
    choice,
    integer,
    many,
    number,
    pair,
    shown,
)
from s2s.config.options import Options, option, require


@dataclass(frozen=True)
class TextConfig(Options):
    """Text handling, stored in the model."""

    tokenizer: tuple[str, str] = option(
        ("word", "word"), pair(choice("word", "char", "bpe", "unigram")), "the tokenizer, source:target"
    )
    lowercase: bool | str = option(False, SIDES, "lowercase both sides, or only the one that is named", bare=True)
    unicode_normalization: tuple[str, str] = option(
        ("nfc", "nfc"),
        pair(choice("nfc", "nfd", "none")),
        "compose accents, decompose them or leave them, source:target",
    )
    feature_separator: str = option(
        ";", replace(TEXT, metavar="MARK"), "the separator between tags in a features column", earlier=";"
    )
    keep_no_break_spaces: bool = option(
        True, SWITCH, "keep no-break spaces distinct in a character-level target", earlier=False
    )

    def keeps_no_break(self, side: int) -> bool:
        return self.keep_no_break_spaces and side == 1 and self.tokenizer[side] == "char"

    def lowercases(self, side: int) -> bool:
        """Returns whether a side is lowercased: 0 is the source, and 1 the target."""
        return self.lowercase in (True, ("source", "target")[side])


@dataclass(frozen=True)
class VocabConfig(Options):
    """Vocabularies."""

    shared_vocab: bool = option(False, SWITCH, "one vocabulary, and one subword model, for both sides")
    subword_vocab_size: tuple[int, int] = option(
        (8000, 8000), pair(integer(5, 10**7)), "maximum subwords to learn, source:target"
    )
    num_words: tuple[int, int] = option(
        (0, 0), pair(integer(0)), "keep the N most frequent tokens, source:target; 0 keeps all"
    )
    word_min_count: tuple[int, int] = option((1, 1), pair(COUNT), "rarer tokens become <unk>, source:target")
    pad_vocab_to_multiple_of: int | None = option(
        None, integer(1, 2**20), "pad the vocabulary's size to a multiple of this"
    )
    source_vocab: str | None = option(None, FILE, "use this JSON vocabulary for the source")
    target_vocab: str | None = option(None, FILE, "use this JSON vocabulary for the target")
    source_factor_vocabs: tuple[str, ...] = option((), FILES, "use these JSON vocabularies for the factors")


ROLES = ("source", "target", "features", "skip")
FORMATS = ("tsv", "csv", "xlsx", "jsonl", "json", "parquet", "tmx", "conllu", "lexicon")


class Columns(NamedTuple):
    """The layout of a table, kept so that other tables can be read in the same way."""

    roles: tuple[str, ...] = ()  # by position
    names: tuple[str, ...] = ()  # of the source, the target and any tags, if a header or keys gave them


def are_roles(columns: Iterable[str]) -> bool:
    """Returns whether --columns gives each column a role, or is empty. Otherwise it gives names from the header."""
    return set(columns) <= set(ROLES)


def _column_names(value: Any) -> tuple[str, ...]:
    words = value if isinstance(value, list | tuple) else str(value).split(",")
    names = tuple("skip" if word in ("-", "_") else word for word in (str(word).strip() for word in words))
    if "skip" in names or are_roles(names):
        is_valid = are_roles(names) and names.count("source") == 1 >= names.count("target")
    else:
        is_valid = len(set(names)) == len(names) and all(names)
    if names and not is_valid:
        raise ValueError(
            f"expected source, target, features or skip for each column, or names from the header, got {shown(value)}"
        )
    return names


COLUMNS = Kind(_column_names, "NAME,...")


def _split_size(value: Any) -> float:
    word = TEXT.convert(value)
    try:
        if word.endswith("%"):
            return number(0, 100, below=True).convert(word[:-1]) / 100
        size = number(0).convert(word)
        return float(size) if size < 1 else int(COUNT.convert(word))
    except ValueError:
        raise ValueError(f"expected a number of rows (500) or a share (0.1, 10%), got {shown(value)}") from None


@dataclass(frozen=True)
class TableConfig(Options):
    """Tables."""

    format: str = option(
        "auto",
        choice("auto", *FORMATS, "text"),
        "auto detects it from the file's name, or else its content",
        earlier="tsv",
    )
    columns: tuple[str, ...] = option(
        (), COLUMNS, "the source and the target by name, as in en,de, or all by role: target,source,skip", earlier=()
    )
    usual_columns: tuple[str, ...] = option(
        (), COLUMNS, "column roles to assume if a table's header and content do not decide", earlier=()
    )
    pairs_header: str = option("auto", choice("auto", "yes", "no"), "whether a table starts with a header row")
    pairs_quoting: str = option(
        "auto", choice("auto", "csv", "none"), "whether TSV cells are quoted as by a spreadsheet"
    )
    delimiter: str = option("auto", choice("auto", "comma", "semicolon", "tab"), "for CSV files", earlier="auto")
    sheet: str | None = option(None, TEXT, "the workbook sheet to read (default: the first)", earlier=None)


@dataclass(frozen=True)
class ParallelFiles:
    """The files of one corpus: a source with its targets and factors, or a table. Extra targets are references."""

    source: str | None = None
    targets: tuple[str, ...] = ()
    factors: tuple[str, ...] = ()
    pairs: str | None = None
    read: ReadConfig = ReadConfig()
    table: TableConfig = TableConfig()
    names_arrays: bool = False  # the source's lines are file names

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.pairs, self.source, *self.targets, *self.factors) if path]

    @property
    def name(self) -> str:
        return self.pairs or " and ".join([str(self.source), *self.targets])


def names_of(texts: Sequence[ParallelFiles]) -> str:
    return ", ".join(files.name for files in texts)


@dataclass(frozen=True)
class CorpusConfig(Options):
    """Training text."""

    read: ReadConfig
    table: TableConfig
    source: tuple[str, ...] = option((), ALL_FILES, "source text, a sentence per line; several files are joined", "-s")
    target: tuple[str, ...] = option((), ALL_FILES, "target text, line by line with each source file", "-t")
    source_factors: tuple[str, ...] = option(
        (), FILES, "factor files, with one value per source word: all for the first source file, then the next", "-sf"
    )
    pairs: tuple[str, ...] = option(
        (), ALL_FILES, "both sides in one file: TSV, CSV, .xlsx, JSON, Parquet, TMX, CoNLL-U or a lexicon"
    )
    max_seq_len: tuple[int, int] = option(
        (0, 0),
        pair(integer(0, 10**6)),
        "drop pairs with more tokens than this, source:target; 0 drops only outliers",
        earlier=(99, 99),
    )

    @property
    def factor_count(self) -> int:
        return len(self.source_factors) // max(1, len(self.source))

    def files(self) -> list[ParallelFiles]:
        return self.match_files("", self.source, self.target, self.source_factors, self.pairs)

    def match_files(
        self,
        prefix: str,
        sources: tuple[str, ...],
        targets: tuple[str, ...],
        factors: tuple[str, ...],
        pairs: tuple[str, ...],
    ) -> list[ParallelFiles]:
        """Groups the files of the flags with this `prefix` into corpora. Only validation allows several references."""
        two_flags = f"--{prefix}source and --{prefix}target"
        if pairs:
            require(
                not (sources or targets or factors),
                f"--{prefix}pairs replaces {two_flags}, and takes no factors",
                "give one or the other",
            )
            return [ParallelFiles(pairs=path, read=self.read, table=self.table) for path in pairs]
        purpose = "validation" if prefix else "training"
        cure = f"give {two_flags}, or --{prefix}pairs" + (", or --validation-split" if prefix else "")
        require(sources and targets, f"the {purpose} text is missing", cure)
        if prefix and len(sources) == 1:
            return [ParallelFiles(sources[0], targets, factors, read=self.read)]
        require(
            len(sources) == len(targets),
            f"{two_flags} name {len(sources)} and {len(targets)} files",
            "give one target file for each source file",
        )
        count, remainder = divmod(len(factors), len(sources))
        require(
            not remainder,
            f"--{prefix}source-factors names {len(factors)} files for {len(sources)} source files",
            "give every source file's factors after one flag",
        )
        return [
            ParallelFiles(source, (target,), factors[k * count : (k + 1) * count], read=self.read)
            for k, (source, target) in enumerate(zip(sources, targets, strict=True))
        ]


@dataclass(frozen=True)
class TrainDataConfig(Options):
    """Prepared and validation data."""

    corpus: CorpusConfig
    text: TextConfig
    vocab: VocabConfig
    prepared_data: tuple[str, ...] = option(
        (), many(FOLDER, split=False), "train from a folder made by s2s.prepare_data; several are joined", "-d"
    )
    corpus_weights: tuple[float, ...] = option(
        (),
        many(number(0, 1e12, above=True)),
        "for each training file or prepared folder, its relative share of an epoch's pairs",
        earlier=(),
    )
    source_root: str | None = option(
        None,
        FOLDER,
        "each source line names a .npy or .npz file of feature vectors in this folder",
        "-sr",
        earlier=None,
    )
    validation_source_root: str | None = option(
        None, FOLDER, "the same for the validation set (default: --source-root)", "-vsr", earlier=None
    )
    validation_source: tuple[str, ...] = option((), ALL_FILES, "source text of the validation set", "-vs")
    validation_target: tuple[str, ...] = option(
        (), ALL_FILES, "validation references; several files for one source are alternatives", "-vt"
    )
    validation_source_factors: tuple[str, ...] = option((), FILES, "factor files of the validation set", "-vsf")
    validation_pairs: tuple[str, ...] = option((), ALL_FILES, "the validation set, in files as for --pairs")
    validation_split: float = option(
        0, Kind(_split_size, "N"), "hold out this many training rows, or a fraction such as 0.1", earlier=0
    )
    hallucinate: int = option(
        0, integer(0, 10**7), "add this many synthetic rows, with new stems or, for a labeller, new errors", earlier=0
    )
    hide_tags: float = option(
        0.0, number(0, 1), "in a word ensemble, also learn this share of the words without their tags", earlier=0.0
    )

    def __post_init__(self) -> None:
        corpus = self.corpus
        require(self.source_root or not self.validation_source_root, "--source-root is missing", "give it too")
        if self.prepared_data:
            require(
                not (corpus.source or corpus.target or corpus.pairs or corpus.source_factors),
                "--prepared-data replaces --source, --target, --source-factors and --pairs",
                "give one or the other",
            )
            require(
                not self.validation_split,
                "--validation-split needs the text, and --prepared-data has only its ids",
                "give a validation set, or train from the text",
            )
        else:
            self.require_weights_for(len(corpus.files()))
        self.validation_files()

    def require_validation(self, may_have_none: bool) -> None:
        """Requires validation data, unless `may_have_none` and the training data is text, which can stand in for it."""
        cure = "give --validation-source and --validation-target, or --validation-pairs, or --validation-split"
        may_have_none = may_have_none and not self.prepared_data
        require(
            may_have_none or self.validation_split or self.validation_files(), "the validation text is missing", cure
        )

    def paths(self) -> list[str]:
        """Returns the paths of all training and validation text files."""
        training = [] if self.prepared_data else self.corpus.files()
        return [path for files in (*training, *self.validation_files()) for path in files.paths]

    def require_weights_for(self, count: int) -> None:
        require(
            len(self.corpus_weights) in (0, count),
            f"--corpus-weights has {len(self.corpus_weights)} numbers for {count} corpora",
            "give one for each training file or prepared folder",
        )

    def validation_files(self) -> list[ParallelFiles]:
        names = self.validation_source, self.validation_target, self.validation_source_factors, self.validation_pairs
        require(
            not (self.validation_split and any(names)), "--validation-split replaces the validation files", "drop one"
        )
        return self.corpus.match_files("validation-", *names) if any(names) else []
