"""Where a run's token arrays come from: prepared data, the run's own copy, or the text."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from s2s.config.commands import TrainConfig
from s2s.config.options import require
from s2s.data.codec import Codec
from s2s.data.copying import copy_table
from s2s.data.corpus import Corpus
from s2s.data.hallucination import hallucinate
from s2s.data.mixing import Mixture
from s2s.data.prepare.build import TrainingData, build_training_data
from s2s.data.prepare.cache import Cache
from s2s.files.storage import remove_folder
from s2s.model.description import Description
from s2s.training.identity import check_vocab_files, require_same

logger = logging.getLogger("s2s.training")


def training_corpus(data: TrainingData, config: TrainConfig, seed: int) -> Corpus:
    """What batches are drawn from. Made-up rows are never stored: the seed makes them again."""
    corpus = data.corpus
    if config.data.hallucinate:
        corpus = hallucinate(corpus, data.codec, config.data.hallucinate, seed)
    if not config.model.copy:
        return corpus
    if corpus.text_source.unknown is None and (corpus.source.unknown_rate() or corpus.target.unknown_rate()):
        logger.warning(
            "--prepared-data %s does not record what its unknown tokens were, so none of them is learnt as a copy; "
            "prepare it again",
            " ".join(config.data.prepared_data),
        )
    return replace(corpus, copying=copy_table(data.codec))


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


class DataSource:
    def __init__(self, states: Path, writes: bool) -> None:
        self.states, self.writes = states, writes
        self.cache: Cache | None = None
        self.data: TrainingData | None = None

    def load(
        self, config: TrainConfig, base: Description | None, prepared: TrainingData | None, seed: int, extend: bool
    ) -> TrainingData:
        """`base` is the model whose vocabularies and tokenizers the run must keep or `extend`, if there is one."""
        options, tied = config.data, config.model.shares_vocabulary
        if prepared:
            data, where = prepared, f"--prepared-data {' '.join(options.prepared_data)}"
            options.require_weights_for(len(data.sizes) or 1)
            require_same(options.text.values(), data.codec.config.values(), where, "give it to s2s.prepare_data")
            check_vocab_files(options.vocab, data.codec, where)
            require(
                base is None or base.codec.files() == data.codec.files(),
                f"{where} has other vocabularies than the model",
                "prepare it with --vocab-from and the model's folder, or train from the text",
            )
        else:
            if base:
                check_vocab_files(options.vocab, base.codec, "the model that training goes on from")
            shared = options.vocab.shared_vocab or tied
            data = self._from_text(config, base.codec if base else None, seed, shared, extend)
        require(
            not tied or data.codec.source_vocabs[0] == data.codec.target_vocab,
            "--weight-tying of both embeddings needs one vocabulary",
            "make it with --shared-vocab",
        )
        return data

    def _from_text(
        self, config: TrainConfig, codec: Codec | None, seed: int, shared: bool, extend: bool
    ) -> TrainingData:
        options = config.data
        if options.source_root:  # the arrays are checked at every start, so there is no copy to keep
            return self._build(config, codec, seed, shared, extend, None)
        self.cache = Cache(self.states / "data", options.corpus)
        data = earlier = self.cache.open(codec) if codec and codec.config == options.text and not extend else None
        if data and config.model.copy and data.corpus.text_source.unknown is None:
            data = earlier = None
        # The digests do not show where one file ends and the next begins.
        if data and options.corpus_weights and not self.cache.is_text_untouched():
            data = earlier = None
        # Rows that are held out are needed as text.
        if data is None or options.validation_split or "split" in data.digests or not self.cache.is_text_untouched():
            data = self._build(config, codec, seed, shared, extend, earlier)
        if earlier and data.corpus is earlier.corpus:
            logger.info("The text is unchanged: using its token arrays in %s", self.cache.folder)
        self.data = data
        return data

    def _build(
        self,
        config: TrainConfig,
        codec: Codec | None,
        seed: int,
        shared: bool,
        extend: bool,
        earlier: TrainingData | None,
    ) -> TrainingData:
        options = config.data
        return build_training_data(
            *(options.corpus, options.text, options.vocab, seed, shared, codec),
            processes=torch.get_num_threads(),
            earlier=earlier,
            validation_split=options.validation_split,
            copy_keys=config.model.copy,
            extend=extend,
            source_root=options.source_root,
        )

    def keep(self) -> None:
        """The run has been accepted, so the arrays made from its text may go into its folder."""
        if self.writes and self.cache and self.data:
            self.cache.save(self.data)

    def discard(self) -> None:
        """Training has ended. The arrays would give the corpus to anyone who gets the model's folder."""
        if self.writes:
            remove_folder(self.states / "data")

    def close(self) -> None:
        """The run is over. Temporary arrays leave the disk with the last reference to them."""
        self.cache = self.data = None
