"""Runs `s2s train FILE` on public tasks, and prints its test scores and times. For Linux.

    python benchmarks/words.py --data FOLDER --work WORK_FOLDER [TASK ...]

docs/words.md and docs/lines.md say where the data is from, and `TASKS` where each file lies in the folder. Training
gets the task's own validation file, if it has one, and no other flag. Stop it at any time: the same command goes on.
The time of a run that was broken off is not known, so it is left out of the means. Run it on an otherwise idle machine.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import time
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rapidfuzz.distance import LCSseq, Levenshtein

import s2s

BINS = 10  # of the expected calibration error
CORRUPTED, LISTED = 0.02, 0.05  # shares of the rows, for the audit
INFLECTED = "english german spanish turkish"
LINES = "lines/{}.*.tsv.gz"
WORDS_IN_MULTI30K = "multi30k/tok/{}.lc.norm.tok.{}"

Measured = dict[str, Any]
Answered = Sequence[tuple[str, str]]  # each output, and its reference


def error_rate(pairs: Answered, split: Callable[[str], Sequence[str]] = str.split) -> float:
    edits = sum(Levenshtein.distance(split(output), split(reference)) for output, reference in pairs)
    return 100 * edits / sum(len(split(reference)) for _, reference in pairs)


def morpheme_f1(pairs: Answered) -> float:
    """Scores as SIGMORPHON 2022 did, by the longest common subsequence of morphemes."""
    morphemes = [[text.replace(" @@", " ").split() for text in pair] for pair in pairs]
    return 200 * sum(LCSseq.similarity(*pair) for pair in morphemes) / sum(len(a) + len(b) for a, b in morphemes)


class Task(NamedTuple):
    title: str
    names: str
    files: tuple[str, str, str]  # for training, validation and testing; {} stands for a name
    counts_errors: bool = False
    each_row: bool = True  # else a word counts once, and any of its rows is right
    score_of_lines: Callable[[Answered], float] | None = None  # in place of whole outputs' accuracy


def _parts(pattern: str, *parts: str) -> tuple[str, str, str]:
    train, dev, test = (pattern.replace("*", part) for part in parts or ("train", "dev", "test"))
    return train, dev, test


def _without_validation(pattern: str) -> tuple[str, str, str]:
    return pattern.replace("*", "train"), "", pattern.replace("*", "test")


TASKS = {
    "g2p-2021": Task(
        "Pronunciation 2021, word error rate", "ady gre ice ita khm", _parts("words/g2p-2021/{}_*.tsv"), True, False
    ),
    "g2p-2020": Task("Pronunciation 2020, word error rate", "dut fre hun", _parts("g2p/{}_*.tsv"), True, False),
    "low": Task("Inflection 2018, 100 rows", INFLECTED, _parts("inflection/{}-*", "train-low", "dev", "test")),
    "medium": Task("Inflection 2018, 1,000 rows", INFLECTED, _parts("inflection/{}-*", "train-medium", "dev", "test")),
    "2022": Task("Inflection 2022", "pol tur", _parts("words/inflection-2022/{}*", "_small.train", ".dev", ".gold")),
    "lemmas": Task("Hungarian lemmas, every token", "hu_szeged", _parts("words/lemmas/{}-ud-*.conllu")),
    "spelling": Task(
        "Slovene spelling, every token", "slovene", _parts("words/normalisation/{}-goo300k-bohoric.*.txt")
    ),
    "cmudict": Task("CMUdict, word error rate", "cmudict", _without_validation("words/{}/*.dict.gz"), True, False),
    "names": Task("Names, word error rate", "hebrew katakana", _parts("words/names/{}.*.tsv.gz"), True, False),
    "strings": Task("Short strings", "dates people addresses", _without_validation("words/strings/{}.*.tsv")),
    "french": Task("Old French, WER", "french-1600s", _parts(LINES), score_of_lines=error_rate),
    "czech": Task("Czech morphemes, F1", "czech-morphemes", _parts(LINES), score_of_lines=morpheme_f1),
    "points": Task("Hebrew points, WER", "hebrew-points", _parts(LINES), score_of_lines=error_rate),
    "ocr": Task("English OCR, WER", "english-ocr", _parts(LINES), score_of_lines=error_rate),
}


def s2s_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "s2s", *map(str, arguments)]


def tree_megabytes(pid: int) -> float:
    """Of a process and its children, with shared pages counted once."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text("ascii").split()
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text("ascii").splitlines()
    except OSError:  # it has just ended
        return 0.0
    own = sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024
    return own + sum(tree_megabytes(int(child)) for child in children)


def train(folder: Path, *arguments: object) -> Measured:
    is_whole, started, peak = not folder.exists(), time.perf_counter(), 0.0
    with subprocess.Popen(s2s_command("train", *arguments, "--quiet", "--output", folder)) as process:
        while process.poll() is None:
            peak = max(peak, tree_megabytes(process.pid))
            time.sleep(0.5)
    if process.returncode:
        sys.exit(process.returncode)
    return {"seconds": time.perf_counter() - started if is_whole else None, "megabytes": peak}


def cleaned(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def measure_words(task: Task, name: str, data: Path, folder: Path) -> Measured:
    training, validation, test = (data / pattern.format(name) for pattern in task.files)
    measured = train(folder, training, *(["--validation-pairs", validation] if task.files[1] else []))
    rows = s2s.read_pairs(test)
    references: dict[object, set[str]] = {}
    requests = {}
    for number, row in enumerate(rows):
        key = number if task.each_row else row.source
        references.setdefault(key, set()).update(map(cleaned, row.targets))
        requests[key] = {"text": row.source, "features": row.features}
    results = s2s.Translator(folder).translate(requests.values())
    answers = [
        (result.probability or 0.0, result.text in references[key])
        for key, result in zip(requests, results, strict=True)
    ]
    if task.score_of_lines:
        pairs = [(cleaned(result.text), min(references[key])) for key, result in zip(requests, results, strict=True)]
        return measured | {"score": task.score_of_lines(pairs), "cer": error_rate(pairs, str), "answers": answers}
    accuracy = 100 * statistics.fmean(is_right for _, is_right in answers)
    return measured | {"score": 100 - accuracy if task.counts_errors else accuracy, "answers": answers}


def measure_sentences(data: Path, folder: Path) -> Measured:
    def files(part: str) -> list[Path]:
        return [data / WORDS_IN_MULTI30K.format(part, language) for language in ("en", "de")]

    (source, target), (dev_source, dev_target), test = files("train"), files("val"), files("test_2016_flickr")
    measured = train(folder, "-s", source, "-t", target, "-vs", dev_source, "-vt", dev_target)
    output = subprocess.check_output(s2s_command("translate", "--quiet", "-m", folder, "-i", test[0]))
    scoring = s2s_command("evaluate", "--quiet", "--metrics", "bleu", "--tokenize", "none", "-r", test[1])
    return measured | {"score": float(subprocess.check_output(scoring, input=output).split()[-1])}


def measure_audit(data: Path, folder: Path) -> Measured:
    """One phone is replaced by another that is drawn from the file."""
    rows = [(row.source, row.targets[0].split()) for row in s2s.read_pairs(data / "g2p/fre_train.tsv")]
    rng, phones = random.Random(0), [phone for _, own in rows for phone in own]
    corrupted = set(rng.sample(range(len(rows)), round(CORRUPTED * len(rows))))
    for own in (rows[index][1] for index in sorted(corrupted)):
        place = rng.randrange(len(own))
        own[place] = rng.choice([phone for phone in phones if phone != own[place]])
    folder.mkdir(exist_ok=True)
    (folder / "rows.tsv").write_text("".join(f"{word}\t{' '.join(own)}\n" for word, own in rows), "utf-8")
    started = time.perf_counter()
    lines = subprocess.check_output(s2s_command("audit", "--quiet", folder / "rows.tsv")).splitlines()[1:]
    listed = {int(line.split()[0]) - 1 for line in lines[: round(LISTED * len(rows))]}
    return {"seconds": time.perf_counter() - started, "score": 100 * len(listed & corrupted) / len(corrupted)}


def once(folder: Path, measure: Any, *arguments: object) -> Measured:
    path = folder.with_name(f"{folder.name}.json")
    if not path.exists():
        path.with_suffix(".partial").write_text(json.dumps(measure(*arguments, folder)), "ascii")
        os.replace(path.with_suffix(".partial"), path)
    return json.loads(path.read_bytes())


def calibration_error(runs: Sequence[Measured]) -> float:
    answers, gaps = [answer for run in runs for answer in run["answers"]], [0.0] * BINS
    for probability, is_right in answers:
        gaps[min(int(BINS * probability), BINS - 1)] += probability - is_right
    return sum(map(abs, gaps)) / len(answers)


def print_row(title: str, names: Sequence[str], runs: Sequence[Measured]) -> None:
    times = [run["seconds"] for run in runs if run["seconds"]]
    cells = [
        title,
        f"{statistics.fmean(run['score'] for run in runs):.2f}"
        + (f" (CER {runs[0]['cer']:.2f})" if "cer" in runs[0] else ""),
        ", ".join(f"{name} {run['score']:.1f}" for name, run in zip(names, runs, strict=True)) if len(runs) > 1 else "",
        f"{statistics.fmean(times):.0f}" if times else "",
        f"{max(run['megabytes'] for run in runs):.0f}" if "megabytes" in runs[0] else "",
        f"{calibration_error(runs):.3f}" if "answers" in runs[0] else "",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def parse_options(description: str | None, noun: str, every: Sequence[str]) -> argparse.Namespace:
    """Returns the options `data`, `work` and `chosen`, which lists the named ones of `every`, or else all."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument(
        "chosen", nargs="*", metavar=f"{noun}s", default=every, help=f"of {', '.join(every)} (default: all)"
    )
    options = parser.parse_args()
    if unknown := set(options.chosen) - set(every):
        parser.error(f"there is no {noun} {min(unknown)}")
    options.work.mkdir(parents=True, exist_ok=True)
    return options


def main() -> None:
    options = parse_options(__doc__, "task", [*TASKS, "audit", "multi30k"])
    print("| Task | Score | Each | Mean seconds | Peak MB | Calibration error |\n" + "|---" * 6 + "|")
    of_words = []
    for key in options.chosen:
        if key == "audit":
            print_row("Audit: corrupted rows found", [key], [once(options.work / key, measure_audit, options.data)])
        elif key == "multi30k":
            print_row("Multi30k, BLEU", [key], [once(options.work / key, measure_sentences, options.data)])
        else:
            task, names = TASKS[key], TASKS[key].names.split()
            runs = [once(options.work / f"{key}-{name}", measure_words, task, name, options.data) for name in names]
            print_row(task.title, names, runs)
            of_words += runs
    if of_words:
        print(f"\nExpected calibration error over all these words: {calibration_error(of_words):.3f}")


if __name__ == "__main__":
    main()
