"""Marian, with the nearest network that it has. Its decoder's first layer holds two cells, so it is a little larger."""

import itertools
import json
import re
import tempfile
from pathlib import Path
from typing import Any

from .data import LANGUAGES, read_lines, write_lines
from .processes import Run
from .toolkit import Peer, Trained, Translated, note, steady_speed
from .workloads import DROPOUT, LEARNER, LEARNING_RATE, SMOOTHING, Workload

_OWN_THREADS = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}  # it runs a copy of the network on each of its own


class Marian(Peer):
    name, key = "Marian", "marian"

    @property
    def model(self) -> Path:
        return self.folder / "model.npz"

    def requirements(self) -> list[list[str]]:
        return [["pymarian==1.12.42"]]

    def _run(self, command: str, settings: dict[str, Any]) -> Run:
        vocabs = []
        for language in LANGUAGES:
            words = [word for word, _ in self.data.commonest(language)]
            vocabs.append(str(write_lines(self.folder / f"vocab.{language}", ["</s>", "<unk>", *words])))
        settings = {"vocabs": vocabs, "cpu-threads": self.runner.threads, **settings}
        config = write_lines(self.folder / f"{command}.yml", [json.dumps(settings)])
        program = self.python.with_name("pymarian")
        return self.runner.run(f"marian-{command}", [program, command, "-c", config], _OWN_THREADS)

    def _train(self, workload: Workload, folder: str, updates: int, seed: int) -> Run:
        corpus = [str(self.data.path("train", language)) for language in LANGUAGES]
        settings: dict[str, Any] = {"train-sets": corpus, "model": f"{folder}/model.npz", "shuffle-in-ram": True}
        settings |= {"type": "s2s", "enc-type": "bi-unidirectional", "dim-emb": workload.size, "dim-rnn": workload.size}
        for side in ("enc", "dec"):
            settings |= {f"{side}-cell": "lstm", f"{side}-depth": workload.layers}
        settings |= {"cost-type": "ce-sum", "label-smoothing": SMOOTHING, "dropout-rnn": DROPOUT}
        settings |= {"normalize-gradient": True, "learn-rate": LEARNING_RATE, "clip-norm": 1, "sync-sgd": True}
        # The whole epoch is sorted by length. The workspace, in MB for each thread, grows if it must.
        settings |= {"mini-batch-words": workload.batch, "mini-batch": 1000, "maxi-batch": 100, "max-length": 100}
        settings |= {"workspace": 2048 if workload.layers > 2 else 512}
        return self._run("train", settings | {"after": f"{updates}u", "disp-freq": 1, "seed": seed})

    def train(self, workload: Workload, seed: int) -> Trained:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            run = self._train(workload, folder, 2 * workload.updates, seed)
        found = ((line.seconds, re.search(r"Up\. \d+ .* Cost .*? \* ([\d,]+)", line.text)) for line in run.lines)
        updates = [(seconds, int(tokens[1].replace(",", ""))) for seconds, tokens in found if tokens]
        return Trained(steady_speed(self.name, updates, workload.updates), run.peak)

    def learn(self) -> None:
        if not self.model.exists():
            note(f"training the {self.name} model that translates")
            with tempfile.TemporaryDirectory(dir=self.folder) as folder:
                self._train(LEARNER, folder, LEARNER.updates, seed=1)
                Path(folder, "model.npz").rename(self.model)

    def _search(self, part: str, beam: int, extra: dict[str, Any]) -> tuple[Run, list[str]]:
        output = self.folder / "output"
        files = {"models": [str(self.model)], "input": [str(self.data.path(part))], "output": str(output)}
        return self._run("decode", {**files, "beam-size": beam, "normalize": 1, **extra}), read_lines(output)

    def translate(self, part: str, beam: int, batch: int) -> Translated:
        run, outputs = self._search(part, beam, {"mini-batch": batch, "maxi-batch": 100, "maxi-batch-sort": "src"})
        return Translated(len(outputs) / float(re.findall(r"Total time: ([\d.]+)s", run.text)[0]), outputs)

    def latencies(self, part: str, beam: int) -> list[float]:
        """On one thread, since a second would only take the next sentence."""
        run, _ = self._search(part, beam, {"mini-batch": 1, "maxi-batch": 1, "cpu-threads": 1})
        ends = [line.seconds for line in run.lines if "Best translation" in line.text]
        return [after - before for before, after in itertools.pairwise(ends)]
