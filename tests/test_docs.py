"""Runs the examples. Blocks marked `shell` install things, or need real data or a server; other tests cover those."""

import datetime
import itertools
import random
import re
import shutil
import subprocess

import numpy as np
import pytest

from s2s.config.commands import TrainConfig
from tests.helpers import ROOT, inflected_rows, pronounced_rows, run, snapshot, write_lines, write_rows
from tests.sockeye1.writer import random_arrays, write_folder

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("recipes/*/README.md")]
SUBJECTS = [("a man", "ein Mann"), ("two dogs", "zwei Hunde"), ("a child", "ein Kind")]
ACTIONS = [("rides a bike", "fährt ein Rad"), ("play", "spielen"), ("has a bike", "hat ein Fahrrad")]
PAIRS = [(f"{s[0]} {a[0]}", f"{s[1]} {a[1]}") for s, a in itertools.product(SUBJECTS, ACTIONS)]
GERMAN = "".join(f"{target}\n" for _, target in PAIRS)
FRENCH, ENGLISH = "Le Roi était déjà à la tête de son armée.", "The prisoner was charged with stealing a gold watch."
ANY_LINES = r"(.+\n){9}"
SCORE = r"-?\d+\.\d+"

# For the first pattern that an example holds: a file that it must write, or None for its output, and what that must be.
EXPECTED = {
    r"train \S+\.\w+ -o (\S+)": (r"\1/log", r"(?s).*(Accuracy|chrF|WER) on \d+ held-out.*"),
    r"-o filled.csv": (
        "filled.csv",
        r"id,name,signup,signup output,signup probability\n007,.*,1968-05-30,[01]\.\d+\n.*\n",
    ),
    r"-o review.xlsx": ("review.xlsx", r"(?s)PK.*"),
    r"--pairs review.xlsx": (None, r"Accuracy\|.* = 100.00\nCER\|.* = 0.00\n"),
    r"-o final.csv": ("final.csv", r"id,.*\n(0.*,1.0\n){2}"),
    r"-o better": ("better/log", r"(?s).*review.xlsx: 2 pairs.*Accuracy on \d+ held-out.*"),
    r"-o missing.dict": ("missing.dict", r"(nascent\t[01]\.\d+\t[A-Z ]+\n)+"),
    r"-o corpus.dict": ("corpus.dict", r"(?s)cat\t1.0\tK A T\nnascent\t.*"),
    r"--word-separator": (None, r"[A-Z ]+( \| [A-Z ]+)+\n"),
    r"-o (free.csv|answers.csv)": (r"\1", r"source,target,output,.*output 3,.*\n(.+\n){5,}"),
    r"-o matched.csv": ("matched.csv", r"source,target,output,score\n(\w+,([A-Z ]+),\2,[\d.-]+\n){5}"),
    r"-i free.csv": (None, rf"Accuracy\|.* = {SCORE}\nTop-3 accuracy\|.* = {SCORE}\n"),
    r"-i matched.csv": (None, r"Accuracy\|.* = 100.00\n"),
    r"--errors": (None, r"Accuracy.* = 100.00\nTop-3.*\nPER.* = 0.00\n\nline\t.*\n\ntimes\t.*\n"),
    r"s2s info": (None, r"(?s)Kind: .*Data: +dates.tsv, 60 rows\n.*"),
    r"s2s.evaluate\(": (None, rf"(\d+ {{'accuracy': {SCORE}, 'per': {SCORE}, 'top3_accuracy': {SCORE}}}\n){{2}}"),
    r"-m accenter": (None, "Le Roi était déjà à la tête de son armée.\n"),
    r"Tbe prisouer": (None, "The prisoner was charged with stealing a gold watch.\n"),
    r"-o corrected.txt": ("corrected.txt", r"(.+\n){5}"),
    r"evaluate -q --pairs new-ocr": (None, rf"([WC]ER\|.* = 0.00 \(the unchanged input: {SCORE}\)\n){{2}}"),
    r"-m cleaner": (None, "Maria Garcia\n"),
    r"-o corrected": ("corrected/log", r"(?s).*are mixed in.*holds 43 training rows.*"),
    r"s2s audit": ("suspects.tsv", r"line\tsource\ttarget\tanswer\tprobability\n(\d+\t.*\n){41}"),
    r"-o new.dict": ("new.dict", r"(\w+\t[01]\.\d+\t[A-Z ]+\n){3,}"),
    r"-i words.txt": (None, r"([A-Z ]+\n){3}"),
    r"-o lemmas.conllu": ("lemmas.conllu", r"(\d+\t\w+\t[a-z]+\tVERB\t.*\n){5}\n"),
    r"zhlovek": (None, r'{.*"probability": [01]\.\d+.*"translation": "človek".*}\n'),
    r"train .*-o (\S+)": (r"\1/metrics", r"(\d+\t.*diverged=False.*perplexity-val=\d.*\n)+"),
    r"prepare_data .*-o (\S+)": (r"\1/data.yaml", r"(?s)format: s2s-data.*"),
    r"average": ("model/params.best", r"(?s).*output\.bias.*"),
    r"lexicon create": ("model/lexicon", r"(?s).*s2s-lexicon.*"),
    r"(new-model|slim)": (r"\1/config.yaml", r"(?s)format: s2s-model.*"),
    r"export": ("s2s_runtime.py", r"(?s).*class OnnxTranslator.*"),
    r"--significance": (None, rf"(test.de\t.* = 100.00\n){{2}}(test.en\t.* = {SCORE} \(p = 0.0\d+\)\n){{2}}"),
    r"\| s2s evaluate": (None, r"BLEU\|.* = 100.00\nchrF2\|.* = 100.00\n"),
    r"evaluate --pairs new-forms": (None, rf"Accuracy\|.* = (60|80|100).00\nCER\|.* = {SCORE}\n"),
    r"evaluate": (None, rf"BLEU\|.* = {SCORE}\nchrF2\|.* = {SCORE}\n"),
    r"jump": (None, "jumped\n"),
    r"-o forms.txt": ("forms.txt", r"(\w+\n){5}"),
    r"--profile": ("test.out", GERMAN),
    r"-o test.out": ("test.out", ANY_LINES),
    r"<b>": (None, "<b>zwei Hunde spielen</b>\n"),
    r"--json-input": (None, r"(?!.*spielen).*Fahrrad.*\n"),
    r"lexical_constraints": (None, r'{.*"constraints": \["ein Rad"\].*}\n'),
    r"rerank|--fast": (None, GERMAN),
    r"--nbest-size": (None, r'({.*"translations": \[.*}\n){9}'),
    r"--sample|-m old-model -i|-m captioner": (None, ANY_LINES),
    r"-m translator": (None, r".+\n"),
    r"-m pronouncer": (None, r"[A-Z ]+\n"),
    r"echo \"a man": (None, "ein Mann fährt ein Rad\n"),
    r"score .*json": (None, r'({.*"token_logprobs": \[.*}\n){9}'),
    r"s2s score": (None, r"(0\.\d+\n){9}"),
    r"s2s vocab": ("vocab.json", r'(?s).*"Fahrrad": \d+.*'),
    r"s2s embeddings": (None, r"(?s)Input: a\n.+"),
    r"extract_parameters": ("weights.npz", r"(?s).*source_embed_weight.*"),
    r"init_embedding": ("start.params", r"(?s).*source_embed_weight.*"),
    r"s2s.Translator": (None, rf"ein Mann fährt ein Rad {SCORE} \[.*\nzwei Hunde spielen {SCORE} \[.*\n{SCORE}\n"),
    r"OnnxTranslator": (None, rf"zwei Hunde spielen {SCORE} \(\) None\n"),
}


def examples(page):
    """Each shell command, and each block of another language."""
    for language, code in re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        for example in re.sub(r"\\\n|(?<=\|)\n", "", code).splitlines() if language == "sh" else [code]:
            yield language, example


def shortened(command):
    """The walk-throughs train without a limit. A number of updates, unlike a time, gives the same model anywhere."""
    is_unlimited = re.match(r"s2s (train|audit) ", command) and "--max-" not in command and "--config" not in command
    return f"{command} --max-updates 200" if is_unlimited else command


def treebank(rows):
    line = "{}\t{}\t{}\tVERB\t_\tForm={}\t0\troot\t_\t_"
    return [*(line.format(k, form, lemma, tags.replace(";", "")) for k, (lemma, form, tags) in enumerate(rows, 1)), ""]


def shuffled_words(source, target):
    """Makes rows from the words of one pair, in many orders."""
    words, rng = list(zip(source.split(), target.split(), strict=True)), random.Random(0)
    return [tuple(map(" ".join, zip(*rng.sample(words, 6), strict=True))) for _ in range(60)]


@pytest.fixture(scope="module")
def files(trained_once):
    """What the examples take for granted, with a `model` that has learnt the pairs."""

    def fill(model):
        folder = model.parent
        for part in ("train", "val", "test"):
            write_rows(folder / f"{part}.tsv", PAIRS)
            for language, side in zip(("en", "de"), zip(*PAIRS, strict=True), strict=True):
                write_lines(folder / f"{part}.{language}", side)
        for name in ("domain", "domain-val"):
            write_rows(folder / f"{name}.tsv", [("a child has a piñata", "ein Kind hat eine Piñata"), PAIRS[0]])
        write_rows(folder / "forms.tsv", inflected_rows(40, 1))
        write_rows(folder / "new-forms.tsv", inflected_rows(5, 2))
        write_rows(folder / "lexicon.tsv", [*pronounced_rows(40, 1), ("cat", "K A T")])
        (folder / "corpus").mkdir()
        write_lines(folder / "corpus/1.lab", ["Cat, [noise] nascent cat."])
        write_rows(folder / "names.tsv", pronounced_rows(40, 3))
        write_rows(folder / "new-names.tsv", pronounced_rows(5, 4))
        write_lines(folder / "known-names.txt", [phones for _, phones in pronounced_rows(30, 4)])
        days = [datetime.date(1968, 5, 30) + datetime.timedelta(397 * k) for k in range(60)]
        write_rows(folder / "dates.tsv", [(f"{day:%B %d, %Y}", str(day)) for day in days])
        write_lines(folder / "people.csv", ["id,name,signup", '007,Li Wei,"May 30, 1968"', "008,Eva Kock,3 Feb 2021"])
        write_rows(folder / "corrections.tsv", [("cent", "S E N"), ("scent", "S E N")])
        write_lines(folder / "words.txt", [word for word, _ in pronounced_rows(3, 2)])
        spellings = [(word.replace("i", "y"), word) for word, _ in pronounced_rows(30, 1)]
        write_rows(folder / "spellings.tsv", [*spellings, *[("zhlovek", "človek")] * 9])
        write_lines(folder / "treebank.conllu", treebank(inflected_rows(40, 1)))
        write_lines(folder / "tagged.conllu", treebank(("_", *row[1:]) for row in inflected_rows(5, 2)))
        write_rows(folder / "accents.tsv", shuffled_words("Le Roi etait deja a la tete de son armee.", FRENCH))
        scanned = shuffled_words("Tbe prisouer was charged witb stealing a gold wateh.", ENGLISH)
        write_rows(folder / "ocr.tsv", scanned[5:])
        write_rows(folder / "new-ocr.tsv", scanned[:5])
        names = itertools.product(["Maria", "John", "Ann", "Omar", "Li", "Eva"], ["Garcia", "Smith", "Kock", "Bell"])
        forms = [lambda first, last: f"Dr. {first} {last.upper()}", lambda first, last: f"{last.upper()}, {first} A."]
        write_rows(folder / "people.tsv", [(form(*name), " ".join(name)) for name in names for form in forms])
        write_folder(folder / "old-model", random_arrays())
        for number in range(len(PAIRS)):
            np.save(folder / f"image{number}.npy", np.random.default_rng(number).random((32, 3, 3)))
        write_lines(folder / "images.txt", [f"image{number}.npy" for number in range(len(PAIRS))])
        flags = "--preset small --rnn-num-hidden 64 --num-embed 32 --max-updates 300 --checkpoint-interval 150"
        run("train", flags, "--pairs", folder / "train.tsv", "--validation-pairs", folder / "val.tsv", "-o", model).ok()

    return trained_once("examples", fill).parent


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page,
            marks=[pytest.mark.slow] * (page.name in ("words.md", "lines.md", "tables.md", "python.md")),
            id=page.name,
        )
        for page in PAGES
        if any(examples(page))
    ],
)
def test_each_example_gives_what_it_should(page, files, forking, tmp_path):
    folder = shutil.copytree(files, tmp_path / "work")
    for language, code in examples(page):
        if language == "yaml":
            assert TrainConfig.gather({"config": write_lines(folder / "example.yaml", [code])})["preset"]
            continue
        before, command = snapshot(folder), ["bash", "-euo", "pipefail"] if language == "sh" else ["python"]
        command += ["-c", shortened(code)]
        done = subprocess.run(command, cwd=folder, env=forking, capture_output=True, encoding="utf-8")
        assert done.returncode == 0 and "[ERROR" not in done.stderr, code + done.stderr
        match, (name, expected) = next((found, EXPECTED[key]) for key in EXPECTED if (found := re.search(key, code)))
        if name is None:
            assert re.fullmatch(expected, done.stdout), code + done.stdout
        else:
            content = (folder / match.expand(name)).read_bytes()
            assert re.fullmatch(expected, content.decode(errors="replace")) and snapshot(folder) != before, code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall("^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
