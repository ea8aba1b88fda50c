"""Print the nearest neighbours, in a model's embedding, of the tokens on standard input."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from s2s.cli.output import open_output
from s2s.cli.run import run_command
from s2s.config.commands import Command
from s2s.config.common import LogConfig
from s2s.config.kinds import COUNT, ENCODING, FOLDER, POSITIVE, SWITCH, choice, integer
from s2s.config.options import option, require
from s2s.data.reader import STDIN, read_lines
from s2s.data.vocab import Vocabulary

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class EmbeddingsCommand(Command):
    """Neighbours."""

    REQUIRED = ("model", "side")

    log: LogConfig
    model: str = option("", FOLDER, "a model folder, s2s's or Sockeye's", "-m")
    side: str = option("", choice("source", "target"), "whose embedding", "-s")
    checkpoint: int | None = option(None, integer(0), "take this checkpoint, not the best", "-c")
    k: int = option(5, COUNT, "neighbours to print")
    norm: bool = option(False, SWITCH, "compare by cosine, not by dot product", "-n")
    gamma: float = option(1.0, POSITIVE, "the temperature of the softmax over similarities", "-g")
    encoding: str = option("utf-8", ENCODING, "encoding of input that has no byte-order mark")


def _table(weights: dict[str, "Tensor"], side: str) -> "Tensor":
    """Returns one side's embedding. An ensemble's are concatenated, which adds up its members' dot products."""
    import torch

    prefixes = [name.removesuffix("target") for name in weights if name.endswith("embeddings.target")]
    require(prefixes, "this family of models has no embeddings", "give a recurrent model or a transducer")
    # A tied embedding is stored once, as the target's.
    return torch.cat([weights.get(prefix + side, weights[prefix + "target"]) for prefix in prefixes], 1)


def _neighbours(config: EmbeddingsCommand, table: "Tensor", vocab: Vocabulary, tokens: list[str]) -> Iterator[str]:
    stored = vocab.stored_ids or range(len(vocab))
    for token, index in zip(tokens, vocab.encode(tokens), strict=True):
        yield f"{token} id={stored[index]}"
        similarities = (table @ table[index]).double() / config.gamma
        similarities[index] = float("-inf")
        values, nearest = similarities.softmax(0), similarities.topk(min(config.k, len(table) - 1)).indices
        for other in nearest.tolist():
            yield f"  {vocab.tokens[other]} id={stored[other]} sim={values[other]:.4f}"


def _inspect(given: dict[str, Any]) -> None:
    config = EmbeddingsCommand.build(given)

    from torch.nn.functional import normalize

    from s2s.checkpoint import load_model

    model, of_source = load_model(Path(config.model), config.checkpoint), config.side == "source"
    codec = model.description.codec
    require(not (of_source and codec.vector_size), "a model that reads arrays has no source embedding", "use -s target")
    table = _table(model.network.state_dict(), config.side)
    rows = normalize(table) if config.norm else table
    vocab = codec.source_vocabs[0] if of_source else codec.target_vocab
    with open_output(None) as write:
        for line in read_lines(STDIN, config.encoding):
            if tokens := codec.source_tokens(line)[0] if of_source else codec.target_tokens(line):
                write([f"Input: {line.rstrip()}", *_neighbours(config, rows, vocab, tokens), ""])


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("embeddings", __doc__, EmbeddingsCommand, _inspect, argv)


if __name__ == "__main__":
    sys.exit(main())
