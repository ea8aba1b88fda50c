"""A toy task, tiny models, and ways to run commands."""

import contextlib
import importlib
import io
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

from s2s import checkpoint
from s2s.cli.commands import MODULES
from s2s.config.data import Columns, TextConfig
from s2s.config.families import family_named
from s2s.config.model import InitConfig, LengthConfig
from s2s.data.batches import make_batch
from s2s.data.codec import Codec
from s2s.data.corpus import CopyTable, Corpus, Side
from s2s.data.prepare.build import encode_text, read_text
from s2s.data.prepare.labelling import labelled, with_learnt_labels
from s2s.data.prepare.split import hold_out
from s2s.data.vocab import PAD, SPECIALS, UNK, Vocabulary
from s2s.files.storage import write_tensors
from s2s.model.description import Calibration, Description, Model
from s2s.text.profile import Profile
from s2s.text.tokenizers import CharTokenizer, Tokenizer

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not (SHARED / "sockeye1").is_dir(), reason="needs the ../shared folder")

# The toy task names numbers in another language, word for word.
NUMBERS = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf", "six": "sechs"}
NUMBERS |= {"seven": "sieben", "eight": "acht", "nine": "neun", "ten": "zehn"}
TINY = (
    "--encoder rnn --num-layers 1 --rnn-num-hidden 16 --num-embed 8 --batch-size 60 --initial-learning-rate 0.01 "
    "--decode-and-evaluate 0 --max-updates 6"
)
TINY_SIZES = {"num_layers": 1, "rnn_num_hidden": 8, "num_embed": 6}
TINY_SIZES |= {"transducer_num_embed": 6, "transducer_num_hidden": 8, "transducer_num_joint": 10}
# For --preset auto.
TINY_MEMBERS = (
    "--rnn-num-hidden 16 --rnn-attention-num-hidden 16 --num-embed 16 --transducer-num-embed 16 "
    "--transducer-num-hidden 16 --transducer-num-joint 32 --initial-learning-rate 0.02 --learning-rate-warmup 5"
)
AS_IT_COMES = Profile()
TIMES = ("time-elapsed", "target-tokens-per-sec", "decode-walltime-val", "avg-sec-per-sent-val")


def toy_pairs(count, seed):
    rng = random.Random(seed)
    sources = [rng.choices(list(NUMBERS), k=rng.randint(2, 7)) for _ in range(count)]
    return [(" ".join(words), " ".join(NUMBERS[word] for word in words)) for words in sources]


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def lines_of(path):
    return path.read_bytes().decode().split("\n")[:-1]


def write_corpus(folder, train, dev):
    """Also writes one factor for each source word: its length."""
    folder.mkdir(exist_ok=True)
    for name, pairs in (("train", train), ("dev", dev)):
        write_lines(folder / f"{name}.src", [source for source, _ in pairs])
        write_lines(folder / f"{name}.trg", [target for _, target in pairs])
        write_lines(folder / f"{name}.len", [" ".join(str(len(w)) for w in source.split()) for source, _ in pairs])
    return folder


def inflected_rows(count, seed):
    """Lemma, form and tags of a made-up language."""
    rng = random.Random(seed)
    forms = {"V;PST": "{}ed", "V;PRS": "{}ing", "V;PTCP;PST": "ge{}t", "N;PL": "{}s"}
    lemmas = ["".join(rng.choices("abcdefghiklmnoprstuw", k=rng.randint(3, 7))) for _ in range(count)]
    tags = rng.choices(list(forms), k=count)
    return [(lemma, forms[tag].format(lemma), tag) for lemma, tag in zip(lemmas, tags, strict=True)]


def pronounced_rows(count, seed):
    """Words and phones of a made-up language, in which c is soft before e and i."""
    rng = random.Random(seed)
    words = dict.fromkeys("".join(rng.choices("aeicstn", k=rng.randint(3, 6))) for _ in range(2 * count))
    return [(word, " ".join(re.sub("c(?=[ei])", "s", word).replace("c", "k").upper())) for word in words][:count]


def accented_lines(count, seed):
    """Lines without and with their accents. A word's last e gets one, and so does an a that stands alone."""
    rng = random.Random(seed)
    stems = ["".join(random.Random(k).choices("bcdeilmnost", k=2 + k % 5)) for k in range(60)] + ["a", "a", "a"]
    sources = [" ".join(rng.choices(stems, k=rng.randint(4, 9))) + "." for _ in range(count)]
    return [(source, re.sub(r"\ba\b", "à", re.sub(r"e\b", "é", source))) for source in sources]


def write_rows(path, rows):
    return write_lines(path, map("\t".join, rows))


def training_data(corpus, text, vocab, seed=1, split=0):
    with read_text(corpus, text, None) as cleaned:
        held_out = hold_out(cleaned, split, seed) if split else ()
        return replace(encode_text(cleaned, corpus, text, vocab, seed, False), held_out=held_out)


def data_flags(folder):
    return [
        "-s",
        folder / "train.src",
        "-t",
        folder / "train.trg",
        "-vs",
        folder / "dev.src",
        "-vt",
        folder / "dev.trg",
    ]


def words(*parts):
    """Strings are split at spaces; paths stay whole; lists are spliced in."""
    found = []
    for part in parts:
        found += (
            part.split() if isinstance(part, str) else list(map(str, part)) if isinstance(part, list) else [str(part)]
        )
    return found


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        assert self.status == 0, self.err
        return self.out.split("\n")[:-1]

    @property
    def warnings(self):
        """Without the one that ends most runs of a few updates."""
        return [line for line in self.err.splitlines() if "WARNING" in line and "does not beat" not in line]

    def ok(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *mentions, status=2):
        """The last line is the only error, and names all of `mentions`."""
        assert self.status == status, self.err
        assert "Traceback" not in self.err and self.err.count(": error: ") == 1
        message = self.err.splitlines()[-1]
        assert ": error: " in message
        for mention in mentions:
            assert str(mention) in message
        return self


def run(command, *arguments, stdin=b""):
    """Run a command in this process."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    real_stdin = sys.stdin
    sys.stdin = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = importlib.import_module(MODULES.get(command, f"s2s.{command}")).main(words(*arguments))
    finally:
        sys.stdin = real_stdin
    return Result(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def train(data, output, *flags):
    return run("train", data_flags(data), "-o", output, TINY, *flags)


def child_environment(**extra):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return environment | {"PYTHONPATH": str(ROOT)} | extra


def start(command, *arguments, **options):
    """Start a command as a real process."""
    defaults = {"env": child_environment(), "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if os.name == "posix":  # a shell's background job ignores Ctrl-C, and so would its children
        defaults["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen([sys.executable, "-m", f"s2s.{command}", *words(*arguments)], **defaults | options)


def finish(process, stdin=None):
    out, err = process.communicate(stdin, timeout=300)
    return Result(process.returncode, (out or b"").decode(), (err or b"").decode())


def wait_for(condition, process=None, seconds=200):
    """Until the condition holds. The process must live that long."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, "the process has ended"
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def on_terminal(command, *arguments):
    """What a command shows when its standard error is a terminal."""
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    process = start(command, *arguments, stderr=theirs, stdout=subprocess.DEVNULL)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while block := terminal.read(4096):
            shown += block
    assert process.wait() == 0
    return shown


def metrics(folder, times=False):
    rows = [dict(cell.split("=") for cell in line.split("\t")[1:]) for line in lines_of(folder / "metrics")]
    constants = {"True": True, "False": False}
    return [
        {
            key: constants[text] if text in constants else float(text)
            for key, text in row.items()
            if times or key not in TIMES
        }
        for row in rows
    ]


def column(folder, key):
    return [row[key] for row in metrics(folder, times=True)]


def weights(folder, number=None):
    return {n: w.clone() for n, w in checkpoint.read_weights(checkpoint.params_path(folder, number)).items()}


def last_params(folder):
    return checkpoint.params_path(folder, checkpoint.saved_checkpoints(folder)[-1]).read_bytes()


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tiny_model(seed=0, tokens="abcdefg", factors=0, spread=0.3, tags="", vector_size=0, profile=AS_IT_COMES, **options):
    """Random everywhere: norms and biases too, so that no term hides behind a 0 or a 1."""
    config = family_named(options.get("family")).config.build(TINY_SIZES | options)
    vocab = Vocabulary([*SPECIALS, *tokens])
    features = (Vocabulary([*SPECIALS, *tags]), Columns(("source", "target", "features"))) if tags else ()
    codec = Codec(TextConfig(), Tokenizer(), Tokenizer(), (vocab,) * (1 + factors), vocab, *features)
    codec = replace(codec, vector_size=vector_size)
    description = Description(config, LengthConfig(max_input_tokens=20, source_positions=21), codec, profile)
    network = description.build()
    torch.manual_seed(seed)
    network.initialize(InitConfig())
    with torch.no_grad():
        for weight in network.parameters():
            weight += spread * torch.randn_like(weight)
    return Model(description, network)


def tiny_ensemble(copy=False, **options):
    """Of both families in both directions."""
    designs = [("transducer", False, 2), ("recurrent", True, 1), ("recurrent", False, 0.5), ("transducer", True, 1.5)]
    members = [
        family_named(family).config.build(TINY_SIZES | {"family": family, "copy": copy}).values()
        | {"backward": backward, "weight": weight}
        for family, backward, weight in designs
    ]
    model = tiny_model(family="ensemble", ensemble_members=members, ensemble_attention_reach=3, copy=copy, **options)
    return replace(model, description=replace(model.description, calibration=Calibration(0.7, -6.0)))


def tiny_labelling_model(family, seed=0, tags="", **options):
    """Returns a random labeller, or an n-gram, with the labelled corpus of made-up words that it was counted on."""
    rows = [(word, phones.replace("K", "K S").replace(" E", "") or "E") for word, phones in pronounced_rows(150, seed)]
    pairs = [(list(word), phones.split()) for word, phones in rows]
    source, target = (Vocabulary.build(Counter(token for pair in pairs for token in pair[side])) for side in (0, 1))
    features = (Vocabulary([*SPECIALS, *tags]), Columns(("source", "target", "features"))) if tags else ()
    codec = Codec(TextConfig(tokenizer=("char", "word")), CharTokenizer(), Tokenizer(), (source,), target, *features)
    sides = [Side.from_lists([[vocab.encode(pair[k])] for pair in pairs]) for k, vocab in enumerate((source, target))]
    corpus = Corpus(*sides, Side.from_lists([[[4 + k % len(tags)]] for k in range(len(pairs))]) if tags else None)
    codec = with_learnt_labels(codec, corpus)
    config = family_named(family).config.build({"family": family} | options)
    description = Description(config, LengthConfig(max_input_tokens=20, source_positions=21), codec)
    network, corpus = description.build(), labelled(corpus, codec)
    torch.manual_seed(seed)
    network.initialize(InitConfig())
    if config.is_counted:
        network.count(corpus)
    return Model(description, network), corpus


def save_model(model, folder):
    folder.mkdir()
    checkpoint.write_description(folder, model.description)
    write_tensors(checkpoint.params_path(folder), model.network.state_dict())
    return folder


def random_corpus(lengths, seed=0, streams=1, size=11):
    """One pair for each (source length, target length)."""
    rng = np.random.default_rng(seed)
    sources = [rng.integers(4, size, (streams, source)).tolist() for source, _ in lengths]
    targets = [rng.integers(4, size, (1, target)).tolist() for _, target in lengths]
    return Corpus(Side.from_lists(sources), Side.from_lists(targets))


def corpus_for(network, lengths, seed=0):
    """With the factors and tags that it takes. For copying, the target lacks token 10, and 9 cannot be copied."""
    sizes = network.sizes
    corpus = random_corpus(lengths, seed, len(sizes.sources))
    if sizes.tags:
        rng = np.random.default_rng(seed)
        tags = [rng.integers(UNK, sizes.tags, (1, k % 4)).tolist() for k in range(1, len(lengths) + 1)]
        corpus = replace(corpus, features=Side.from_lists(tags))
    if network.config.copy:
        size = sizes.target
        keys = np.array([PAD, PAD, PAD, *range(3, 9), PAD, size + 99])
        corpus.target.ids[corpus.target.ids == 10] = size + 99
        corpus = replace(corpus, copying=CopyTable(keys, size))
    return corpus


def random_batch(lengths, seed=0, network=None):
    corpus = corpus_for(network, lengths, seed) if network else random_corpus(lengths, seed)
    return make_batch(corpus, np.arange(len(lengths)), True)


def steps_of(network, backend, batch):
    """Each step's log-probabilities and attention, along the batch's targets."""
    return [step[:2] for step in network.predictor(backend).force_decode(batch.source, batch.inputs.roll(-1, 0))]
