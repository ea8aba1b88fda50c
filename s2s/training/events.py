"""TensorBoard's event files, written in this thread so that a failure is an ordinary error."""

import io
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from s2s.errors import WriteError
from s2s.storage import make_folder


def escape_markdown(text: str) -> str:
    """Character references show as themselves, whatever Markdown or HTML the text resembles."""
    return re.sub(r"[!-/:-@\[-`{-~]", lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


class EventFile:
    """Readers drop what earlier files hold from `first_step` on, so a resumed run shows one curve."""

    def __init__(self, folder: Path, first_step: int) -> None:
        make_folder(folder)
        # Files are read in the order of their names, which must not depend on the clocks of different machines.
        earlier = (re.fullmatch(r"events\.out\.tfevents\.([0-9]+)\.s2s", path.name) for path in folder.iterdir())
        number = 1 + max((int(match[1]) for match in earlier if match), default=0)
        self.path = folder / f"events.out.tfevents.{number:010d}.s2s"
        self._write(Event(file_version="brain.Event:2"))
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def _write(self, event: Event) -> None:
        event.wall_time, record = time.time(), io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        try:
            with open(self.path, "ab") as stream:
                stream.write(record.getvalue())
        except OSError as error:
            raise WriteError(self.path, error) from None

    def _summary(self, step: int, *values: Summary.Value) -> None:
        self._write(Event(step=step, summary=Summary(value=values)))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._summary(step, *(Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()))

    def table(self, step: int, tag: str, rows: Sequence[Sequence[str]]) -> None:
        """The first row is the heading."""
        lines = ["| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows]
        lines.insert(1, "|---" * len(rows[0]) + "|")
        metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text"))
        self._summary(step, Summary.Value(tag=tag, metadata=metadata, tensor=make_tensor_proto(["\n".join(lines)])))

    def picture(self, step: int, tag: str, png: bytes) -> None:
        width, height = int.from_bytes(png[16:20]), int.from_bytes(png[20:24])
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
        self._summary(step, Summary.Value(tag=tag, image=image))
