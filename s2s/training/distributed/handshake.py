"""What the leader tells the other workers at the start, so that they need not see the model folder."""

import base64
import os
from typing import Any

from s2s.config.commands import TrainConfig
from s2s.config.data import TextConfig
from s2s.config.model import LengthConfig, RecurrentConfig
from s2s.config.options import require
from s2s.data.codec import Codec
from s2s.data.vocab import Vocabulary
from s2s.model.description import Description
from s2s.text.profile import Profile
from s2s.text.tokenizers import SubwordTokenizer, plain_tokenizer
from s2s.training.distributed.team import Team
from s2s.training.identity import require_same
from s2s.training.progress import Progress


def _to_plain(description: Description) -> dict[str, Any]:
    codec = description.codec
    return {
        "model": description.model.values(),
        "lengths": description.lengths.values(),
        "profile": description.profile.to_plain(),
        "text": codec.config.values(),
        "subwords": [
            t.model and base64.b64encode(t.model).decode() for t in (codec.source_tokenizer, codec.target_tokenizer)
        ],
        "vocabs": [vocab.entries for vocab in (*codec.source_vocabs, codec.target_vocab)],
        "tags": codec.feature_vocab and codec.feature_vocab.entries,
        "columns": codec.columns,
        "vector_size": codec.vector_size,
    }


def _from_plain(plain: dict[str, Any]) -> Description:
    text = TextConfig.build(plain["text"])
    source, target = (
        SubwordTokenizer(kind, base64.b64decode(model)) if model else plain_tokenizer(kind)
        for kind, model in zip(text.tokenizer, plain["subwords"], strict=True)
    )
    *source_vocabs, target_vocab = map(Vocabulary, plain["vocabs"])
    tags = Vocabulary(plain["tags"]) if plain["tags"] else None
    codec = Codec(
        text, source, target, tuple(source_vocabs), target_vocab, tags, tuple(plain["columns"]), plain["vector_size"]
    )
    profile = Profile.from_plain(plain["profile"])
    return Description(RecurrentConfig.build(plain["model"]), LengthConfig.build(plain["lengths"]), codec, profile)


def share_description(team: Team, description: Description | None) -> Description | None:
    plain = team.broadcast(description and _to_plain(description))
    return description if team.leads else plain and _from_plain(plain)


def share_progress(team: Team, progress: Progress | None) -> Progress | None:
    plain = team.broadcast(progress and progress.to_plain())
    return progress if team.leads else plain and Progress.from_plain(plain)


def require_rereadable(config: TrainConfig) -> None:
    """Every worker reads the text for itself, and a pipe would give each a part of it."""
    training = [] if config.data.prepared_data else config.data.corpus.files()
    for files in (*training, *config.data.validation_files()):
        for name in files.paths:
            is_stream = name == "-" or name.startswith(("/dev/fd/", "/dev/stdin", "/proc/self/"))
            require(
                not is_stream and (os.path.isfile(name) or os.path.isdir(name) or not os.path.exists(name)),
                f"{name} can be read only once, but every worker reads the text",
                "save it to a file",
            )


def require_agreement(team: Team, config: TrainConfig, identity: dict[str, Any]) -> None:
    """Each machine has a command line and files of its own, and they must describe one run."""
    own = {"seed": config.seed, "dry_run": config.dry_run}
    for group in (config.batch, config.dropout, config.optim, config.schedule, config.checkpoint, config.limits):
        own |= group.values()
    own |= identity
    require_same(own, team.broadcast(own), "worker 0", "give every machine the same command and files")
    team.barrier()
