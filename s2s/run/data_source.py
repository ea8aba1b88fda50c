"""Where a run's token arrays come from: prepared data, the run's own copy, or the text."""

import logging
import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from s2s.config.commands import TrainConfig
from s2s.config.options import require
from s2s.data.codec import Codec
from s2s.data.corpus import Corpus
from s2s.data.mixing import Mixture
from s2s.data.prepare.build import TrainingData, encode_text, read_text
from s2s.data.prepare.cache import Cache
from s2s.data.prepare.cleaning import CleanText
from s2s.data.prepare.labelling import labelled, labelled_again, with_learnt_labels
from s2s.data.prepare.length_limit import tightened_limits
from s2s.data.prepare.split import hold_out
from s2s.data.reader import MAX_LINE_CHARS
from s2s.files.logs import BRIEF, only_above
from s2s.files.storage import remove_folder
from s2s.model.description import Description
from s2s.run import plan_v1, traits
from s2s.run.plan import Plan
from s2s.run.words import WordRows
from s2s.text.known import word_key
from s2s.training.identity import check_vocab_files, require_same

logger = logging.getLogger("s2s.training")

_MOST_IN_PLACE_OF_VALIDATION = 1000  # training rows, for a run that holds none out
_NEW_ROWS_SHARE = 0.1  # in tuning, the new rows are repeated until they are so many beside the parent's

Encoder = Callable[..., TrainingData]  # `encode_text`, with all but the text and its `codec` settled


class WordData(NamedTuple):
    """What an ensemble needs besides the `TrainingData`, whose corpus then has the held-out rows too."""

    rows: WordRows
    first_rows: WordRows  # without the held-out rows
    first_corpus: Corpus  # of those
    encode_subset: Callable[[WordRows], Corpus]


def mixture_of(data: TrainingData, config: TrainConfig, seed: int) -> Mixture | None:
    weights = config.data.corpus_weights
    if len(weights) < 2:
        return None
    for number, size in enumerate(data.sizes, 1):
        require(size, f"--corpus-weights: no pair of corpus {number} is left", "raise --max-seq-len, or leave it out")
    mixture = Mixture(data.sizes, weights, seed)
    for number, (size, count) in enumerate(zip(data.sizes, mixture.counts, strict=True), 1):
        logger.info(
            "Corpus %d has %d pairs, and gives %d an epoch (%.3g times each)", number, size, count, count / size
        )
    return mixture


def _prepared(config: TrainConfig, data: TrainingData, base: Description | None) -> TrainingData:
    options, where = config.data, f"--prepared-data {' '.join(config.data.prepared_data)}"
    options.require_weights_for(len(data.sizes) or 1)
    require_same(options.text.values(), data.codec.config.values(), where, "give it to s2s.prepare_data")
    check_vocab_files(options.vocab, data.codec, where)
    require(
        base is None or base.codec.files() == data.codec.files(),
        f"{where} has other vocabularies than the model",
        "prepare it with --vocab-from and the model's folder, or train from the text",
    )
    corpus = data.corpus
    lacks_keys = config.model.copy and corpus.text_source.unknown is None
    if lacks_keys and (corpus.source.unknown_rate() or corpus.target.unknown_rate()):
        message = (
            "%s does not record what its unknown tokens were, so none of them is learnt as a copy; prepare it again"
        )
        logger.warning(message, where)
    return data


def _of_one_model(
    cleaned: CleanText, config: TrainConfig, encode: Encoder, split_seed: int, earlier: TrainingData | None
) -> TrainingData:
    """`earlier` was built with the same options and codec. Its arrays are taken if the text is the same too."""
    digests, held_out = cleaned.digests, []
    if size := config.data.validation_split:
        held_out = hold_out(cleaned, size, split_seed)
        digests = digests | {"split": f"{size} with seed {split_seed}"}
    elif not config.data.validation_files():
        require(not config.data.corpus.source_factors, "the validation text is missing", "give --validation-split")
        held_out = cleaned.rows(most=_MOST_IN_PLACE_OF_VALIDATION)
    data = earlier if earlier and earlier.digests == digests else encode(cleaned)
    return replace(data, digests=digests, held_out=held_out)


def _without_tags(rows: list[tuple[str, str, str]], share: float) -> list[tuple[str, str, str]]:
    """Returns a share of the rows with their tags hidden. A row's text alone decides whether it is among them."""
    return [(*row[:2], "") for row in rows if row[2] and zlib.crc32("\t".join(row).encode()) < share * 2**32]


def _of_words(
    cleaned: CleanText, plan: Plan, encode: Encoder, split_seed: int, parent: Description | None, is_new: bool
) -> tuple[TrainingData, WordData]:
    """Each distinct row is trained on once. A parent's rows are mixed in if its table has them all."""
    if plan.config.model.writes_labels and cleaned.usable > traits.MOST_WORD_ROWS:
        message = "An ensemble holds its rows in memory, so it learns from %s of the %s, evenly spread."
        logger.info(message, f"{traits.MOST_WORD_ROWS:,}", f"{cleaned.pairs:,}", extra=BRIEF)
        cleaned.thin_out(traits.MOST_WORD_ROWS)
    pairs, size, text = cleaned.rows(), plan.config.data.validation_split, plan.config.data.text
    rows = first_rows = WordRows.of(pairs, needs_a_common_word=plan.defaults.get("needs_a_common_word", False))
    held_out = [] if plan.config.data.validation_files() else pairs[:_MOST_IN_PLACE_OF_VALIDATION]
    empty = cleaned.blank + cleaned.pairs - len(pairs)
    if size and plan.defaults.get("has_plan_v1_split"):
        held = plan_v1.held_out_rows(pairs, size, split_seed, by_row=rows.is_running_text)
        held_out, kept = [pairs[k] for k in sorted(held)], [pair for k, pair in enumerate(pairs) if k not in held]
        first_rows = WordRows.of(kept, rows.is_running_text)
    elif size:
        held_out = hold_out(cleaned, size, split_seed, by_row=rows.is_running_text)
        first_rows = WordRows.of(cleaned.rows(), rows.is_running_text)
    old_rows = parent.known.training_rows() if parent and parent.known.is_complete else ()
    old = [row for row in old_rows if word_key(row[0], row[2].split()) not in rows.words]
    if parent and (old or parent.profile.unit != "lines"):
        logger.info("%s rows from the table of the model of --params are mixed in.", f"{len(old):,}", extra=BRIEF)

    def text_of(words: WordRows) -> CleanText:
        new = words.training_rows()
        repeats = max(1, math.floor(_NEW_ROWS_SHARE * len(old) / len(new)))
        untagged = _without_tags(new + old, plan.config.data.hide_tags)
        return CleanText.of_rows(new * repeats + old + untagged, text, cleaned.columns)

    corpus_config = plan.config.data.corpus
    if plan.labels_lines(parent):
        source, target = (limit or MAX_LINE_CHARS for limit in corpus_config.max_seq_len)  # labels suit any length
        data = encode(text_of(rows), config=replace(corpus_config, max_seq_len=(source, target)))
        data = replace(data, max_seq_len=tightened_limits(corpus_config.max_seq_len, data.corpus))
    else:
        data = encode(text_of(rows))
    unlabelled = data.corpus
    if plan.config.model.writes_labels:
        codec = with_learnt_labels(data.codec, data.corpus) if is_new else data.codec
        data = replace(data, codec=codec, corpus=labelled(data.corpus, codec))
    data = replace(data, digests=cleaned.digests, held_out=held_out, dropped=data.dropped | {"empty": empty}, sizes=())

    def encode_subset(words: WordRows) -> Corpus:
        config = replace(corpus_config, max_seq_len=data.max_seq_len)
        with only_above(logging.INFO, "s2s.data"):
            corpus = encode(text_of(words), config=config, codec=data.codec, extend=False).corpus
        return labelled_again(corpus, data.codec, unlabelled, data.corpus.target)

    return data, WordData(rows, first_rows, encode_subset(first_rows) if size else data.corpus, encode_subset)


class DataSource:
    def __init__(self, states: Path, writes: bool) -> None:
        self.states, self.writes = states, writes
        self.cache: Cache | None = None
        self.data: TrainingData | None = None

    def load(
        self,
        plan: Plan,
        stored: Description | None,
        parent: Description | None,
        prepared: TrainingData | None,
        seed: int,
    ) -> tuple[TrainingData, WordData | None]:
        """A resumed run keeps its `stored` vocabularies and tokenizers. A new one keeps or extends its parent's."""
        base, extend = stored or parent, plan.config.extends_vocab and parent is not None and not stored
        options, codec, words = plan.config.data, base.codec if base else None, None
        is_tied = any(member.config.model.shares_vocabulary for member in plan.members)
        if codec and not prepared:
            check_vocab_files(options.vocab, codec, "the model that training goes on from")
        read = partial(
            read_text, options.corpus, options.text, codec, torch.get_num_threads(), None, options.source_root
        )
        encode = partial(encode_text, config=options.corpus, text=options.text, vocab=options.vocab, seed=seed)
        encode = partial(encode, shared=options.vocab.shared_vocab or is_tied, codec=codec, extend=extend)
        encode = partial(encode, copy_keys=plan.config.model.has_pointer, source_root=options.source_root)
        split_seed = plan.defaults.get("split_seed", seed)
        if prepared:
            data = _prepared(plan.config, prepared, base)
        elif plan.is_ensemble:
            with read() as cleaned:
                data, words = _of_words(
                    cleaned, plan, encode, split_seed, parent, is_new=not stored and (extend or not parent)
                )
        else:
            earlier = self._open_cache(plan.config, None if extend else codec)
            # The held-out rows are needed as text, so a run that has some reads its files again.
            needs_no_text = earlier and options.validation_files() and "split" not in earlier.digests
            if earlier and needs_no_text and self.cache and self.cache.is_text_untouched():
                data = earlier
            else:
                with read() as cleaned:
                    data = _of_one_model(cleaned, plan.config, encode, split_seed, earlier)
            if earlier and data.corpus is earlier.corpus:
                logger.info("The text is unchanged: using its token arrays in %s", self.states / "data")
            self.data = data
        require(
            not is_tied or data.codec.source_vocabs[0] == data.codec.target_vocab,
            "--weight-tying of both embeddings needs one vocabulary",
            "make it with --shared-vocab",
        )
        return data, words

    def _open_cache(self, config: TrainConfig, codec: Codec | None) -> TrainingData | None:
        """Returns the token arrays that an earlier command of this run has kept, if they can serve."""
        options = config.data
        if options.source_root:  # the arrays are checked at every start, so there is no copy to keep
            return None
        self.cache = Cache(self.states / "data", options.corpus)
        data = self.cache.open(codec) if codec and codec.config == options.text else None
        if data and config.model.copy and data.corpus.text_source.unknown is None:
            return None
        # The digests do not show where one file ends and the next begins.
        return None if options.corpus_weights and not self.cache.is_text_untouched() else data

    def keep(self) -> None:
        """The run has been accepted, so the arrays made from its text may go into its folder."""
        if self.writes and self.cache and self.data:
            self.cache.save(self.data)

    def discard(self) -> None:
        """Deletes the arrays once training has ended, since they would give the corpus away with the model."""
        if self.writes:
            remove_folder(self.states / "data")

    def close(self) -> None:
        """The run is over. Temporary arrays leave the disk with the last reference to them."""
        self.cache = self.data = None
