"""s2s, driven by its command line."""

import re
import sys
import tempfile
from pathlib import Path

from .data import SOURCE, TARGET, WORDS, read_lines
from .processes import Command, Run
from .toolkit import Toolkit, Trained, Translated, note
from .workloads import DROPOUT, LEARNER, LEARNING_RATE, SMOOTHING, Workload

FP32 = ("--precision", "fp32")
# OpenNMT-py's initial weights. From Sockeye's, which are the default, this network learns much less in two epochs.
UNIFORM_START = ("--weight-init", "uniform", "--weight-init-scale", "0.1", "--rnn-h2h-init", "default")


def network_flags(workload: Workload) -> list[str]:
    cell = "lnlstm --rnn-attention-in-upper-layers" if workload.deep else "lstm"
    return (
        f"--encoder rnn --num-words {WORDS} --num-layers {workload.layers} --rnn-num-hidden {workload.size} "
        f"--num-embed {workload.size} --rnn-cell-type {cell} --rnn-residual-connections --rnn-dropout-inputs 0.1 "
        f"--rnn-decoder-hidden-dropout {DROPOUT} --label-smoothing {SMOOTHING} --batch-size {workload.batch} "
        f"--initial-learning-rate {LEARNING_RATE} --gradient-clipping-type norm"
    ).split()


class S2S(Toolkit):
    name = key = "s2s"
    learner = LEARNER
    further_flags: tuple[str, ...] = ()  # of training

    @property
    def model(self) -> Path:
        return self.folder / "model"

    def command(self, name: str, flags: Command, stdin: Path | None = None) -> Run:
        """`train` or `translate`, in fp32 unless the flags ask for --fast."""
        common = ["--use-cpu", "--threads", str(self.runner.threads), *(() if "--fast" in flags else FP32)]
        return self.runner.run(f"s2s-{name}", [sys.executable, "-m", f"s2s.{name}", *common, *flags], stdin=stdin)

    def corpus_flags(self, validation: str = "one") -> Command:
        path = self.data.path
        training: Command = ["-s", path("train", SOURCE), "-t", path("train", TARGET), "--decode-and-evaluate", 0]
        return [*training, "-vs", path(validation, SOURCE), "-vt", path(validation, TARGET)]

    def train(self, workload: Workload, seed: int) -> Trained:
        """The speed is the trainer's own, of all steps between its first checkpoint and its second."""
        length: Command = ["--checkpoint-interval", workload.updates, "--max-updates", 2 * workload.updates]
        with tempfile.TemporaryDirectory(dir=self.folder) as output:
            flags = [*self.corpus_flags(), *network_flags(workload), *length, "--seed", seed, "-o", output]
            run = self.command("train", [*flags, *self.further_flags])
            row = dict(cell.split("=") for cell in read_lines(Path(output, "metrics"))[-1].split("\t")[1:])
        return Trained(float(row["target-tokens-per-sec"]), run.peak)

    def learn(self) -> None:
        if not self.model.exists():
            note("training the s2s model that translates")
            partial = self.folder / "learning"  # an interrupted run resumes
            recipe = "--rnn-forget-bias 1 --learning-rate-warmup 50 --weight-average-decay 0.97 --save-state-every 60"
            flags = [*self.corpus_flags("val"), *network_flags(self.learner), *recipe.split(), *UNIFORM_START]
            self.command("train", [*flags, *self.further_flags, "--max-updates", self.learner.updates, "-o", partial])
            partial.rename(self.model)

    def build_lexicon(self) -> None:
        corpus: Command = ["-s", self.data.path("train", SOURCE), "-t", self.data.path("train", TARGET)]
        self.runner.run("s2s-lexicon", [sys.executable, "-m", "s2s.lexicon", "create", "-m", self.model, *corpus])

    def _search(self, part: str, beam: int, flags: Command) -> tuple[Run, list[str]]:
        output = self.folder / "output"
        files: Command = ["-m", self.model, "-i", self.data.path(part), "-o", output, "--no-logfile"]
        return self.command("translate", [*files, "--beam-size", beam, *flags]), read_lines(output)

    def translate(self, part: str, beam: int, batch: int | None, fast: bool = False) -> Translated:
        """With no `batch`, at the command's default."""
        flags: Command = ["--batch-size", batch] if batch else []
        run, outputs = self._search(part, beam, [*flags, *["--fast"] * fast])
        return Translated(float(re.findall(r"sent/sec: (\S+)", run.text)[0]), outputs)

    def latencies(self, part: str, beam: int) -> list[float]:
        _, outputs = self._search(part, beam, ["--batch-size", 1, "--chunk-size", 1, "--output-type", "benchmark"])
        return [float(line.rpartition("translation_time=")[2]) for line in outputs]
