"""Runs a model from `s2s export`, without s2s or torch. It reads files of this and every earlier format version.

It needs onnxruntime and NumPy; sentencepiece if the source has subwords; and sentencex for a model of sentences.

As a filter, in which output line i answers input line i:

    python THIS_FILE model.onnx < input.txt

As a module:

    OnnxTranslator("model.onnx").translate(["a line"])[0].text
"""

import argparse
import os
import signal
import sys
from collections import Counter
from collections.abc import Iterator

from s2s.export.runtime import OnnxTranslator, Output
from s2s.text.notes import Refusal

MAX_LINE_BYTES = 1_000_000
MAX_WARNINGS = 10  # the filter prints at most this many warnings, and as many errors


def _arriving_lines() -> Iterator[list[bytes]]:
    """Yields the lines of standard input in blocks, each of as many as can be read without waiting."""
    rest = b""
    while len(rest) <= MAX_LINE_BYTES and (block := os.read(sys.stdin.fileno(), 1 << 16)):
        *lines, rest = (rest + block).split(b"\n")
        yield lines
    if rest.removeprefix(b"\xef\xbb\xbf"):
        yield [rest]


def _print_output(output: Output, number: int, counts: Counter[str]) -> None:
    for kind, message in (("warning", " ".join(output.warnings)), ("error", output.error)):
        counts[kind] += bool(message)
        if message and counts[kind] <= MAX_WARNINGS:
            print(f"{kind}: line {number}: {message}", file=sys.stderr)
    sys.stdout.buffer.write(f"{output.text}\n".encode())


def _filter(translator: OnnxTranslator) -> None:
    """Translates standard input to standard output. If a line is refused, all lines before it are still answered."""
    done, counts = 0, Counter[str]()
    for block in _arriving_lines():
        readings = []
        try:
            for number, line in enumerate(block, done + 1):
                if len(line) > MAX_LINE_BYTES:
                    raise Refusal(f"line {number}: has over {MAX_LINE_BYTES:,} bytes", "put one sentence on each line")
                text = line.decode("utf-8-sig", "surrogateescape").removesuffix("\r")
                readings.append(translator.read(text, None, number))
        finally:
            for output in translator.answer(readings):
                done += 1
                _print_output(output, done, counts)
            sys.stdout.buffer.flush()
    if counts["warning"] > MAX_WARNINGS:
        print(f"warning: {counts['warning']} lines had warnings; the first {MAX_WARNINGS} are shown", file=sys.stderr)
    if count := counts["error"]:
        print(f"error: {count} {'line was' if count == 1 else 'lines were'} left empty", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description="Translate UTF-8 lines from standard input.")
    parser.add_argument("model", help="a file from `s2s export`")
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    for name in ("--split-sentences", "--protect"):
        parser.add_argument(name, action=argparse.BooleanOptionalAction, help="as in `s2s translate`")
    options = parser.parse_args()
    for name in ("SIGINT", "SIGPIPE"):  # end quietly, as filters do
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        _filter(OnnxTranslator(options.model, options.threads, options.split_sentences, options.protect))
    except (Refusal, OSError) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")


if __name__ == "__main__":
    main()
