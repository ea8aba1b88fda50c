"""The recipes' scripts, on stand-in data and with tiny models."""

import gzip
import hashlib
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import (
    ROOT,
    TINY,
    TINY_MEMBERS,
    Result,
    lines_of,
    toy_pairs,
    words,
    write_lines,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def script(forking):
    def run_script(*arguments, **variables):
        environment = forking | {"MULTI30K": ""} | {k: str(v) for k, v in variables.items()}
        done = subprocess.run(words(*arguments), capture_output=True, encoding="utf-8", env=environment)
        return Result(done.returncode, done.stdout, done.stderr)

    return run_script


@pytest.mark.parametrize(
    ("flags", "name", "language", "tokenizer", "models"),
    [
        ("", "tok/{}.lc.norm.tok.{}", "de", "none", ["."]),
        ("--french --ensemble 2 --raw", "raw/{}.{}.gz", "fr", "13a", ["seed1", "seed2"]),
    ],
)
def test_multi30k(script, tmp_path, flags, name, language, tokenizer, models):
    data, out = tmp_path / "my data", tmp_path / "my model"
    recipe = [ROOT / "recipes/multi30k/run.sh", ROOT / "recipes/multi30k/quick.yaml", out]
    missing = script(recipe, flags, MULTI30K=data)
    assert missing.status == 2 and "MULTI30K" in missing.err
    (data / name).parent.mkdir(parents=True)
    for part in ("train", "val", "test_2016_flickr"):
        for code, side in zip(("en", language), zip(*toy_pairs(20, 0), strict=True), strict=True):
            path = write_lines(data / name.format(part, code), side)
            if path.suffix == ".gz":
                path.write_bytes(gzip.compress(path.read_bytes()))
    (line,) = script(recipe, flags, TINY, "--num-embed 16", MULTI30K=data).lines
    assert re.fullmatch(rf"BLEU\|nrefs:1\|case:mixed\|eff:no\|tok:{tokenizer}\|.* = \d+\.\d\d", line)
    assert len(lines_of(out / f"test2016.{language}")) == 20
    assert sorted(path.parent for path in out.rglob("params.best")) == [out / model for model in models]
    rejected = script(recipe[:2], tmp_path / "other", flags, MULTI30K_URL=data.as_uri())
    assert rejected.status and "checksum" in rejected.err and not (tmp_path / "other").exists()


def test_digits_tests_on_unseen_images(script, out):
    pytest.importorskip("sklearn", reason="needs scikit-learn")
    right, errors = script(ROOT / "recipes/digits/run.sh", out, "--learning-rate-decay-length 450", STRIPS=1000).lines
    references = [row.split("\t")[1] for row in lines_of(out / "data/test.tsv")]
    share = 100 * np.mean([ours == theirs for ours, theirs in zip(lines_of(out / "test.out"), references, strict=True)])
    assert right == f"Strips wholly right: {share:.2f}" and float(errors.removeprefix("Digit error rate: ")) < 50
    seen = {}
    for name in ("train", "dev", "test"):
        strips = [np.load(path) for path in (out / "data" / name).iterdir()]
        seen[name] = {image.tobytes() for strip in strips for image in strip.reshape(-1, 8, 8)}
    assert {strip.shape for strip in strips} == {(40, 8)} and len(set.union(*seen.values())) == sum(
        map(len, seen.values())
    )


def test_a_download_is_checked_by_its_unpacked_text(script, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"text\n"))
    checksums = write_lines(tmp_path / "sums", [hashlib.sha256(b"text\n").hexdigest() + "  a.gz"])
    fetch = [sys.executable, ROOT / "recipes/fetch.py", tmp_path.as_uri(), checksums, tmp_path / "got"]
    script(fetch, "a.gz").ok()
    assert (tmp_path / "got/a.gz").read_bytes() == (tmp_path / "a.gz").read_bytes()
    assert "cannot fetch" in script(fetch, "absent").err


def test_cmudict_is_read_as_it_is(script, tmp_path, out):
    (tmp_path / "cmudict/data").mkdir(parents=True)
    words = ("".join("abcdefghij"[int(digit)] for digit in str(number)) for number in range(1200))
    write_lines(tmp_path / "cmudict/data/cmudict.dict", [f"{w}(2) {' '.join(w.upper())} AH0 # note" for w in words])
    write_lines(tmp_path / "cmudict/__init__.py", [])
    recipe = ROOT / "recipes/cmudict/run.sh"
    printed = script(recipe, out, TINY_MEMBERS, "--max-updates 20", PYTHONPATH=tmp_path).ok().out
    assert re.search(r"^snarfblat\t([A-J] |AH0 ?)+$", printed, re.MULTILINE)
