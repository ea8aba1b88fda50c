"""Tells the user how training goes: log lines in Sockeye's wording, a progress bar, and TensorBoard."""

import logging
import re
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto
from tqdm import tqdm

from s2s.config.training import CheckpointConfig
from s2s.errors import WriteError
from s2s.files.storage import make_folder
from s2s.inference import plots
from s2s.training.progress import Progress
from s2s.training.validation import Sample


def escape_markdown(text: str) -> str:
    """Replaces punctuation by character references, so that the text is never rendered as Markdown or HTML."""
    return re.sub(r"[!-/:-@\[-`{-~]", lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


class EventFile:
    """Writes TensorBoard events. Readers drop older events from `first_step` on, so a resumed run has one curve.

    torch's `SummaryWriter` orders its files by the clock, and prints a traceback from its thread when the disk is full.
    tensorboard's `EventFileWriter` does the same, so only its `RecordWriter` is used.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        make_folder(folder)
        # Files are read in the order of their names, which must not depend on the clocks of different machines.
        earlier = (re.fullmatch(r"events\.out\.tfevents\.([0-9]+)\.s2s", path.name) for path in folder.iterdir())
        number = 1 + max((int(match[1]) for match in earlier if match), default=0)
        self.path = folder / f"events.out.tfevents.{number:010d}.s2s"
        self._write(Event(file_version="brain.Event:2"))
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        try:
            with open(self.path, "ab") as stream:
                RecordWriter(stream).write(event.SerializeToString())
        except OSError as error:
            raise WriteError(self.path, error) from None

    def _summary(self, step: int, *values: Summary.Value) -> None:
        self._write(Event(step=step, summary=Summary(value=values)))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._summary(step, *(Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()))

    def table(self, step: int, tag: str, rows: Sequence[Sequence[str]]) -> None:
        """Writes a Markdown table, whose heading is the first row."""
        lines = ["| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows]
        lines.insert(1, "|---" * len(rows[0]) + "|")
        metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text"))
        self._summary(step, Summary.Value(tag=tag, metadata=metadata, tensor=make_tensor_proto(["\n".join(lines)])))

    def picture(self, step: int, tag: str, png: bytes) -> None:
        width, height = int.from_bytes(png[16:20]), int.from_bytes(png[20:24])
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
        self._summary(step, Summary.Value(tag=tag, image=image))


logger = logging.getLogger("s2s.training")

LOG_INTERVAL = 50  # updates
_PICTURES = 3
_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{remaining} left{postfix}]"


class Reporter:
    """Logs progress, draws the progress bar and, if it has a folder, writes TensorBoard events there."""

    def __init__(self, folder: Path | None, progress: Progress, config: CheckpointConfig, with_bar: bool) -> None:
        self.progress, self.metric = progress, config.optimized_metric
        self.with_accuracy = "accuracy" in (*config.metrics, self.metric)
        self.events = EventFile(folder, progress.updates + 1 if progress.steps else 0) if folder else None
        self.with_bar = with_bar and sys.stderr.isatty()
        self.bar: tqdm | None = None
        self.seconds, self.tokens = 0.0, 0  # of training since the last log line
        self.speed = 0.0
        self.at_log = progress.samples, progress.updates
        self.at_checkpoint = time.perf_counter(), progress.updates

    def trained(self, tokens: int, seconds: float, goal: int, is_last: bool) -> None:
        """Updates the speed and the progress bar after some steps. `goal` and `is_last` come from `Limits.goal`."""
        self.seconds, self.tokens = self.seconds + seconds, self.tokens + tokens
        self.speed = self.tokens / max(self.seconds, 1e-9)
        if not self.with_bar:
            return
        progress = self.progress
        if self.bar is None:
            self.bar = tqdm(total=goal, initial=progress.updates, bar_format=_BAR, leave=False, dynamic_ncols=True)
        recent = progress.tally.since(progress.tally_at_log)
        self.bar.total = max(goal, progress.updates)
        self.bar.set_description_str(
            f"epoch {progress.position.epoch + 1}, to {'the end' if is_last else 'checkpoint'}", False
        )
        self.bar.set_postfix_str(f"loss {recent.per_token(recent.smoothed):.3f}, {self.speed:,.0f} tokens/s", False)
        self.bar.update(progress.updates - self.bar.n)

    def log_line(self, rate: float) -> None:
        progress, seconds = self.progress, max(self.seconds, 1e-9)
        window = progress.tally.since(progress.tally_at_checkpoint)
        logger.info(
            "Epoch[%d] Batch [%d]\tSpeed: %.2f samples/sec %.2f tokens/sec %.2f updates/sec\tperplexity=%f%s",
            progress.position.epoch,
            progress.updates,
            (progress.samples - self.at_log[0]) / seconds,
            self.speed,
            (progress.updates - self.at_log[1]) / seconds,
            window.perplexity,
            f"\taccuracy={window.accuracy:f}" if self.with_accuracy else "",
        )
        recent = progress.tally.since(progress.tally_at_log)
        values = {
            "loss": recent.per_token(recent.smoothed),
            "learning-rate": rate,
            "gradient-norm": progress.tally.norm,
        }
        values |= {"skipped-updates": progress.tally.skipped, "target-tokens-per-sec": self.speed}
        if self.events:
            self.events.scalars(progress.updates, {f"train/{name}": value for name, value in values.items()})
        progress.tally_at_log = progress.tally
        self.seconds, self.tokens, self.at_log = 0.0, 0, (progress.samples, progress.updates)

    def _brief(self, row: Mapping[str, Any]) -> str:
        """Returns a checkpoint's console line: perplexity, and the optimised metric or, if that is the same, BLEU."""
        metric = "bleu" if self.metric == "perplexity" else self.metric
        scores = (f"{name} {row[f'{name}-val']:.2f}" for name in ("perplexity", metric) if f"{name}-val" in row)
        place = f"update {self.progress.updates:,}, {tqdm.format_interval(row['time-elapsed'])}"
        return f"Checkpoint {self.progress.checkpoint} ({place}): validation {', '.join(scores)}"

    def checkpoint(self, row: dict[str, Any], losses: dict[str, float], samples: Sequence[Sample]) -> None:
        progress, now = self.progress, time.perf_counter()
        seconds, updates = now - self.at_checkpoint[0], progress.updates - self.at_checkpoint[1]
        self.at_checkpoint = now, progress.updates
        logger.info(
            "Checkpoint [%d]\tUpdates=%d Epoch=%d Samples=%d Time-cost=%.3f Updates/sec=%.3f",
            *(progress.checkpoint, progress.updates, row["epoch"], progress.samples, seconds, updates / seconds),
            extra={"brief": self._brief(row)},
        )
        for suffix, label in (("-train", "Train"), ("-val", "Validation")):
            for name in ("perplexity", "accuracy", "bleu", "chrf", "rouge1", "wer", "ser"):
                if name + suffix in row:
                    logger.info("Checkpoint [%d]\t%s-%s=%f", progress.checkpoint, label, name, row[name + suffix])
        if not self.events:
            return
        numbers = {name: value for name, value in row.items() if not isinstance(value, bool)}
        self.events.scalars(progress.updates, numbers | losses)
        if samples:
            rows = [(sample.source, sample.translation.text, sample.reference) for sample in samples]
            self.events.table(progress.updates, "samples", [("source", "output", "reference"), *rows])
        if plots.is_available():
            for number, sample in enumerate(samples[:_PICTURES], 1):
                self.events.picture(progress.updates, f"attention/{number}", plots.heat_map(sample.translation))

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
