"""Runs the examples. Blocks marked `shell` install things, or need real data or a server; other tests cover those."""

import itertools
import os
import re
import shutil
import subprocess
import sys

import pytest

from s2s.config.commands import TrainConfig
from tests.helpers import ROOT, child_environment, inflected_rows, run, write_lines, write_rows
from tests.sockeye1.writer import random_arrays, write_folder

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("recipes/*/README.md"))]
SUBJECTS = [("a man", "ein Mann"), ("two dogs", "zwei Hunde"), ("a child", "ein Kind")]
ACTIONS = [("rides a bike", "fährt ein Rad"), ("play", "spielen"), ("has a bike", "hat ein Fahrrad")]


def blocks(page):
    return re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the examples take for granted."""
    folder = tmp_path_factory.mktemp("examples")
    pairs = [(f"{s[0]} {a[0]}", f"{s[1]} {a[1]}") for s, a in itertools.product(SUBJECTS, ACTIONS)]
    for part in ("train", "val", "test"):
        write_lines(folder / f"{part}.tsv", map("\t".join, pairs))
        for language, side in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            write_lines(folder / f"{part}.{language}", side)
    for name in ("domain", "domain-val"):
        write_rows(folder / f"{name}.tsv", [("a child has a piñata", "ein Kind hat eine Piñata"), pairs[0]])
    write_rows(folder / "words.tsv", inflected_rows(40, 1))
    write_rows(folder / "new-words.tsv", inflected_rows(5, 2))
    write_folder(folder / "old-model", random_arrays())
    (folder / "bin").mkdir()
    for name, arguments in (("s2s", "-m s2s"), ("python", "")):
        write_lines(folder / "bin" / name, ["#!/bin/sh", f'exec "{sys.executable}" {arguments} "$@"']).chmod(0o755)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, files, tmp_path):
    folder = shutil.copytree(files, tmp_path / "work")
    if not re.search(r"-o model\s", page.read_text(encoding="utf-8")):
        pairs = folder / "train.tsv"
        run(
            "train",
            "--preset small --max-num-epochs 2 --checkpoint-interval 1e --pairs",
            pairs,
            "--validation-pairs",
            pairs,
            "-o",
            folder / "model",
        ).ok()
    environment = child_environment(PATH=f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    for language, code in blocks(page):
        if language == "yaml":
            assert TrainConfig.gather({"config": write_lines(folder / "example.yaml", [code])})
            continue
        command = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
        done = subprocess.run([*command, "-c", code], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0 and "[ERROR" not in done.stderr, code + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall("^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
