"""Times what users wait for: each kind of model, through each interface, beside Phonetisaurus on words. For Linux.

    python benchmarks/product.py --data FOLDER --work WORK_FOLDER [KIND ...]

The data lies as for words.py, with which the work folder can be shared. The models are those of the plain command.
Their inputs are new: words are spliced from two training words, and lines from the halves of two validation lines.
A speed counts the whole command, with its start, except for the API and the server. Run it on an idle machine.
On two cores, all kinds together take about 40 minutes.
"""

import contextlib
import http.client
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import words
from comparison.processes import Command, Runner
from comparison.report import heading, row
from comparison.toolkit import install

import s2s

ITEMS = 100_000
CLIENTS, LINES_A_REQUEST, SINGLE_LINES, STARTS = 16, 25, 200, 5
PART = 10  # requests of one line, and the runs on one thread, get a tenth of the input


class Kind(NamedTuple):
    task: str  # of words.py
    name: str


KINDS = {
    "lexicon": Kind("cmudict", "cmudict"),
    "words": Kind("g2p-2021", "ita"),
    "lines": Kind("french", "french-1600s"),
    "sentences": Kind("multi30k", ""),
}


def seconds_of(work: Callable[[], object], rounds: int = 1) -> float:
    def timed() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median(timed() for _ in range(rounds))


def filtered(command: Command, lines: Sequence[str]) -> list[str]:
    text = "".join(f"{line}\n" for line in lines)
    done = subprocess.run(list(map(str, command)), input=text, capture_output=True, encoding="utf-8", check=True)
    return done.stdout.splitlines()


def spliced(texts: Sequence[str], count: int, by_words: bool) -> list[str]:
    rng, parts = random.Random(0), [text.split() if by_words else list(text) for text in texts]
    pairs = ((rng.choice(parts), rng.choice(parts)) for _ in range(count))
    return [(" " * by_words).join(a[: (len(a) + 1) // 2] + b[len(b) // 2 :]) for a, b in pairs]


def model_and_input(kind: Kind, data: Path, work: Path) -> tuple[Path, list[str]]:
    if kind.task == "multi30k":
        folder, texts = work / kind.task, (data / words.WORDS_IN_MULTI30K.format("val", "en")).read_text("utf-8")
        trained = words.once(folder, words.measure_sentences, data)
        lines = spliced(texts.splitlines(), ITEMS, by_words=True)
    else:
        folder, task = work / f"{kind.task}-{kind.name}", words.TASKS[kind.task]
        trained = words.once(folder, words.measure_words, task, kind.name, data)
        by_words = bool(task.score_of_lines)
        rows = s2s.read_pairs(data / task.files[by_words].format(kind.name))
        lines = spliced([row.source for row in rows], ITEMS, by_words)
    row("Training", f"{trained['seconds'] or 0:.0f} s, for a test score of {trained['score']:.1f}")
    return folder, lines


def time_filter(title: str, command: Command, lines: Sequence[str], with_start: bool = True) -> float:
    speed = len(lines) / seconds_of(lambda: filtered(command, lines))
    first = f"; the first after {seconds_of(lambda: filtered(command, lines[:1]), STARTS):.2f} s" if with_start else ""
    row(title, f"{speed:,.0f} a second{first}")
    return speed


def time_calls(
    title: str, one: Callable[[str], object], many: Callable[[Sequence[str]], object], lines: Sequence[str]
) -> None:
    singles = iter(lines)
    latency = seconds_of(lambda: one(next(singles)), SINGLE_LINES)
    row(title, f"{len(lines) / seconds_of(lambda: many(lines)):,.0f} a second; one alone in {1000 * latency:.1f} ms")


@contextlib.contextmanager
def serving(model: Path) -> Iterator[Callable[[str | Sequence[str]], object]]:
    """Yields a function that sends a request and waits for its answer. Each thread has a connection of its own."""
    with subprocess.Popen(words.s2s_command("serve", "-m", model, "--port", 0), stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr
            port = next(int(found[1]) for line in server.stderr if (found := re.search(rb"127.0.0.1:(\d+)", line)))
            threading.Thread(target=server.stderr.read, daemon=True).start()
            client = threading.local()

            def ask(text: str | Sequence[str]) -> object:
                if not hasattr(client, "connection"):
                    client.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
                client.connection.request("POST", "/translate", json.dumps({"text": text}).encode())
                return json.load(client.connection.getresponse())["translations"]

            yield ask
        finally:
            server.terminate()


def time_export(model: Path, lines: Sequence[str], work: Path) -> None:
    path, runtime = work / "model.onnx", work / "runtime.py"
    subprocess.run(words.s2s_command("export", "--quiet", "-m", model, "-o", path, "--runtime", runtime), check=True)
    command = words.s2s_command("translate", "-m", model, "--threads", 1, "--output-type", "json")
    ours = time_filter("Command, JSON, one thread", command, lines, with_start=False)
    exported = time_filter("Exported runtime, one thread", [sys.executable, runtime, path], lines)
    row("  as a share of the command", f"{exported / ours:.2f}")


def time_interfaces(model: Path, lines: Sequence[str], work: Path) -> None:
    command, some = words.s2s_command("translate", "-m", model), lines[: len(lines) // PART]
    time_filter("Command, text", command, lines)
    time_filter("Command, JSON with any probabilities", [*command, "--output-type", "json"], lines, with_start=False)
    translator = s2s.Translator(model)
    time_calls("API", lambda line: translator.translate([line]), translator.translate, lines)
    with serving(model) as ask, ThreadPoolExecutor(CLIENTS) as clients:
        time_calls(f"Server, {CLIENTS} clients, a line a request", ask, lambda own: list(clients.map(ask, own)), some)
        requests = [lines[start : start + LINES_A_REQUEST] for start in range(0, len(lines), LINES_A_REQUEST)]
        speed = len(lines) / seconds_of(lambda: list(clients.map(ask, requests)))
        row(f"  with {LINES_A_REQUEST} lines a request", f"{speed:,.0f} a second")
    time_export(model, some, work)


def error_rate(command: Command, test: Path, has_words: bool) -> float:
    """Returns the percentage of test words that are wrong. With `has_words`, each is printed before its phones."""
    references: dict[str, set[str]] = {}
    for pair in s2s.read_pairs(test):
        references.setdefault(pair.source, set()).update(map(words.cleaned, pair.targets))
    lines = filtered(command, list(references))
    answers = (
        dict(line.partition(" ")[::2] for line in lines) if has_words else dict(zip(references, lines, strict=True))
    )
    return 100 * statistics.fmean(
        words.cleaned(answers.get(word, "")) not in right for word, right in references.items()
    )


def beside_phonetisaurus(kind: Kind, lines: Sequence[str], data: Path, work: Path) -> None:
    """On a large lexicon, s2s also gets a budget of half the time that Phonetisaurus takes to train."""
    install("Phonetisaurus", work / "phonetisaurus", [["phonetisaurus"]], Runner(1, work))
    program, lexicon, flags = work / "phonetisaurus/bin/phonetisaurus", work / "peer.dict", ["--casing", "ignore"]
    training, _, test = (data / pattern.format(kind.name) for pattern in words.TASKS[kind.task].files)
    lexicon.write_text("".join(f"{row.source} {row.targets[0]}\n" for row in s2s.read_pairs(training)), "utf-8")
    seconds = seconds_of(lambda: filtered([program, "train", *flags, "--model", work / "peer.fst", lexicon], []))
    predict: Command = [program, "predict", *flags, "--model", work / "peer.fst"]
    row("Phonetisaurus, training", f"{seconds:.0f} s, for a test score of {error_rate(predict, test, True):.1f}")
    time_filter("Phonetisaurus, text", predict, lines)
    if kind.task == "cmudict":
        shutil.rmtree(work / "budget", ignore_errors=True)
        trained = words.train(work / "budget", training, "--max-seconds", round(seconds / 2))
        command = words.s2s_command("translate", "-m", work / "budget")
        score = error_rate(command, test, has_words=False)
        row("s2s with half that budget, training", f"{trained['seconds']:.0f} s, for a test score of {score:.1f}")
        time_filter("That model, text", command, lines)


def main() -> None:
    options = words.parse_options(__doc__, "kind", list(KINDS))
    print(
        f"`import torch` takes {seconds_of(lambda: filtered([sys.executable, '-c', 'import torch'], []), STARTS):.2f} s"
    )
    for key in options.chosen:
        kind = KINDS[key]
        heading(f"{key}: {ITEMS:,} items")
        model, lines = model_and_input(kind, options.data, options.work)
        time_interfaces(model, lines, options.work)
        if key in ("lexicon", "words"):
            beside_phonetisaurus(kind, lines, options.data, options.work)


if __name__ == "__main__":
    main()
