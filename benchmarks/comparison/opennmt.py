"""OpenNMT-py, with the same network, vocabulary, batch size and optimiser as s2s."""

import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .data import LANGUAGES, SOURCE, TARGET, WORDS, read_lines, write_lines
from .processes import Command, Run
from .toolkit import Peer, Trained, Translated, note, same_torch, steady_speed
from .workloads import DROPOUT, LEARNER, LEARNING_RATE, SMOOTHING, Workload

# Its metadata pins an old torch, so it is installed bare, after what it imports.
_IMPORTED = (
    "ConfigArgParse ctranslate2 fasttext-wheel numpy pyahocorasick pyonmttok PyYAML RapidFuzz sacrebleu six spacy "
    "tensorboard"
)
_TRUST_CHECKPOINTS = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}  # they are pickles, which it wrote itself
_TIMER = Path(__file__).with_name("opennmt_timer.py")


class OpenNMT(Peer):
    name, key = "OpenNMT-py", "opennmt"
    further_settings: Mapping[str, Any] = {}  # of training
    search_flags: Command = ["-max_length", 100]

    @property
    def model(self) -> Path:
        return self.folder / "model.pt"

    def requirements(self) -> list[list[str]]:
        return [[same_torch(), *_IMPORTED.split()], ["--no-deps", "OpenNMT-py==3.5.1"]]

    def _text_settings(self) -> dict[str, Any]:
        corpus = {"path_src": str(self.data.path("train", SOURCE)), "path_tgt": str(self.data.path("train", TARGET))}
        settings: dict[str, Any] = {"data": {"multi30k": corpus}, "vocab_size_multiple": 1}
        for side, language in zip(("src", "tgt"), LANGUAGES, strict=True):
            entries = (f"{word}\t{count}" for word, count in self.data.commonest(language))
            settings[f"{side}_vocab"] = str(write_lines(self.folder / f"vocab.{language}", entries))
            settings[f"{side}_vocab_size"] = WORDS + 4
        # It sorts the whole epoch by length, for the least padding, and starts no loader to compete for the cores.
        return settings | {"bucket_size": len(read_lines(self.data.path("train"))), "num_workers": 0}

    def _train(self, workload: Workload, folder: str, **extra: Any) -> Run:
        network = {"encoder_type": "brnn", "decoder_type": "rnn", "rnn_type": "LSTM", "model_dtype": "fp32"}
        sizes = {"layers": workload.layers, "hidden_size": workload.size, "word_vec_size": workload.size}
        attention = {"global_attention": "mlp", "input_feed": 1}
        batches = {"batch_type": "tokens", "batch_size": workload.batch, "batch_size_multiple": 1}
        loss = {"normalization": "tokens", "label_smoothing": SMOOTHING, "dropout": [DROPOUT]}
        optimizer = {"optim": "adam", "learning_rate": LEARNING_RATE, "max_grad_norm": 1}
        settings = {**self._text_settings(), **network, **sizes, **attention, **batches, **loss, **optimizer}
        settings |= {**self.further_settings, **extra}
        config = write_lines(Path(folder, "train.yaml"), [json.dumps(settings | {"save_model": f"{folder}/model"})])
        return self.runner.run("opennmt-train", [self.python, "-m", "onmt.bin.train", "-config", config])

    def train(self, workload: Workload, seed: int) -> Trained:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            steps = 2 * workload.updates
            run = self._train(workload, folder, seed=seed, train_steps=steps, report_every=1, keep_checkpoint=0)
        found = ((line.seconds, re.search(r"bsz: *\d+/ *(\d+)/", line.text)) for line in run.lines)
        updates = [(seconds, int(tokens[1])) for seconds, tokens in found if tokens]
        return Trained(steady_speed(self.name, updates, workload.updates), run.peak)

    def learn(self, workload: Workload = LEARNER) -> None:
        if not self.model.exists():
            note(f"training the {self.name} model that translates")
            with tempfile.TemporaryDirectory(dir=self.folder) as folder:
                steps = workload.updates * 9 // 8  # its batches also count start markers and longer sources
                self._train(workload, folder, seed=1, train_steps=steps)
                Path(folder, f"model_step_{steps}.pt").rename(self.model)

    def _search(self, part: str, beam: int, batch: int) -> tuple[dict[str, Any], list[str]]:
        output, times = self.folder / "output", self.folder / "times.json"
        files: Command = ["-model", self.model, "-src", self.data.path(part), "-output", output]
        search: Command = ["-beam_size", beam, "-length_penalty", "avg", *self.search_flags]
        command = [self.python, "-P", _TIMER, times, *files, *search, "-batch_type", "sents", "-batch_size", batch]
        self.runner.run("opennmt-translate", command, _TRUST_CHECKPOINTS)
        return json.loads(times.read_bytes()), read_lines(output)

    def translate(self, part: str, beam: int, batch: int) -> Translated:
        times, outputs = self._search(part, beam, batch)
        return Translated(len(outputs) / times["file"], outputs)

    def latencies(self, part: str, beam: int) -> list[float]:
        """Of the search alone, while s2s's also hold its handling of text."""
        return self._search(part, beam, 1)[0]["batches"]
