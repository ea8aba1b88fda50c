"""Where a run's token arrays come from: prepared data, or the text."""

from pathlib import Path

from s2s.config.commands import TrainConfig
from s2s.config.options import require
from s2s.data.building import TrainingData, build_training_data
from s2s.data.prepared import Prepared
from s2s.model.description import Description
from s2s.training import inheritance


class Feed:
    def __init__(self, states: Path, writes: bool) -> None:
        self.states, self.writes = states, writes

    def load(self, config: TrainConfig, base: Description | None, prepared: Prepared | None, seed: int) -> TrainingData:
        """`base` is the model whose vocabularies and tokenizers the run must keep, if there is one."""
        options, tied = config.data, config.model.ties("src")
        if prepared:
            data, where = prepared.data, f"--prepared-data {options.prepared_data}"
            inheritance.require_same(
                options.text.values(), data.codec.config.values(), where, "Give it to s2s.prepare_data"
            )
            inheritance.check_vocab_files(options.vocab, data.codec, where)
            require(
                base is None or base.codec.files() == data.codec.files(),
                f"{where} has other vocabularies than the model; prepare it with the model's --source-vocab and "
                "--target-vocab, or train from the text",
            )
        else:
            if base:
                inheritance.check_vocab_files(options.vocab, base.codec, "the model that training goes on from")
            shared = options.vocab.shared_vocab or tied
            codec = base.codec if base else None
            data = build_training_data(options.corpus, options.text, options.vocab, seed, shared, codec)
        require(
            not tied or data.codec.source_vocabs[0] == data.codec.target_vocab,
            "--weight-tying of both embeddings needs one vocabulary; make it with --shared-vocab",
        )
        return data

    def keep(self) -> None:
        """The run has been accepted."""

    def close(self) -> None:
        """The run is over."""
