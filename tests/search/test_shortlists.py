"""Search with a lexicon, and --fast."""

import json
import math

import numpy as np
import pytest
import torch

import s2s
from s2s.backends.cpu.kernels import INT8
from s2s.backends.cpu.library import load_library
from s2s.data.vocab import EOS, UNK
from s2s.lexicon.file import encode_lexicon
from tests.helpers import run, save_model, tiny_model

TOKENS = [f"w{k}" for k in range(200)]
LINES = ["w1 w2 w3 w4 w5", "w9", "", "w150 w7", "w3 w3 w3", "w199 w0 w42 w43"]


def lexicon(path, model, shift):
    """A word allows the three that come `shift` after it, and the end marker allows w100."""
    table = 4 + (np.arange(204)[:, None] - 4 + shift + np.arange(3)) % 200
    table[:4], table[EOS, 0] = UNK, 104
    path.write_bytes(encode_lexicon(table, model.description))
    return path


def allowed(line, shift=1, count=3):
    return {"<unk>", "w100"} | {f"w{(int(w[1:]) + shift + k) % 200}" for w in line.split() for k in range(count)}


@pytest.fixture(scope="module")
def model():
    return tiny_model(tokens=TOKENS, rnn_num_hidden=16, spread=0.5)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = save_model(model, tmp_path_factory.mktemp("lexical") / "model")
    lexicon(folder / "lexicon", model, 1)
    return folder


@pytest.mark.parametrize("backend", ["fused", "reference"])
@pytest.mark.parametrize("options", [{"beam_size": 1}, {"beam_size": 12}, {"sample": True, "seed": 1}])
def test_a_shortlist_is_the_model_without_the_other_words(folder, tmp_path, backend, options):
    translator = s2s.Translator(folder, backend=backend)
    results = translator.translate(LINES, restrict_lexicon=folder / "lexicon", **options)
    for number, (line, result) in enumerate(zip(LINES, results, strict=True)):
        cut = tiny_model(tokens=TOKENS, rnn_num_hidden=16, spread=0.5)
        with torch.no_grad():
            cut.network.output.bias[[4 + k for k, word in enumerate(TOKENS) if word not in allowed(line)]] = -1e4
        plain = s2s.Translator(save_model(cut, tmp_path / str(number)), backend="reference")
        expected = plain.translate(LINES, **options)[number]
        assert result.text == expected.text and result.score == pytest.approx(expected.score, abs=1e-4)


def test_an_ensemble_of_one_model_twice_is_that_model(folder):
    one, two = (s2s.Translator(folders).translate(LINES, fast=True) for folders in (folder, [folder, folder]))
    assert [result.score for result in two] == pytest.approx([result.score for result in one], abs=1e-4)


def test_flags_choose_the_lexicon_and_its_width(folder):
    def outputs(*flags):
        return run("translate", "-m", folder, *flags, stdin="\n".join(LINES) + "\n").lines

    def within(lines, count):
        return all(set(out.split()) <= allowed(line, 1, count) for line, out in zip(LINES, lines, strict=True))

    listed = outputs("--restrict-lexicon", folder / "lexicon")
    assert within(listed, 3) and not within(listed, 1) and not within(outputs(), 3)
    assert within(outputs("--restrict-lexicon", folder / "lexicon", "--restrict-lexicon-topk 1"), 1)
    assert outputs("--fast --restrict-lexicon-topk 2") == outputs(
        "--restrict-lexicon", folder / "lexicon", "--restrict-lexicon-topk 2"
    )
    run("translate", "-m", folder, "--restrict-lexicon", folder / "none").refused(folder / "none")
    run("translate", "-m", folder, "--restrict-lexicon a b").refused("KEY:FILE")


def test_lines_choose_among_keyed_lexicons_and_constraints_lift_the_list(model, folder, tmp_path):
    keyed = [f"near:{folder / 'lexicon'}", f"far:{lexicon(tmp_path / 'far', model, 50)}"]
    fields = [{"restrict_lexicon": key} for key in ("near", "far", "other", ["near"], None)]
    fields.append({"restrict_lexicon": "near", "constraints": ["w77"]})
    stdin = "".join(json.dumps({"text": LINES[0]} | extra) + "\n" for extra in fields)
    result = run("translate", "-m", folder, "--json-input --restrict-lexicon", keyed, stdin=stdin)
    near, far, unknown, odd, free, constrained = result.lines
    assert set() < set(near.split()) <= allowed(LINES[0]) and set() < set(far.split()) <= allowed(LINES[0], 50)
    assert unknown == odd == "" and "Line 3" in result.err and "other" in result.err
    assert [free] == run("translate", "-m", folder, stdin=LINES[0]).lines and "w77" in constrained.split()


def test_int8_is_near_fp32_and_no_line_depends_on_its_neighbours(tmp_path):
    if not (load_library() and load_library().kinds & INT8):
        pytest.skip("this CPU has no int8 products")
    translator = s2s.Translator(save_model(tiny_model(tokens=TOKENS, rnn_num_hidden=192, spread=0.03), tmp_path / "m"))
    lines = [line for line in LINES if line]
    together = translator.translate(lines, fast=True)
    alone = translator.translate(lines, fast=True, batch_size=1)
    assert [(r.text, pytest.approx(r.logprob, rel=1e-4)) for r in together] == [(r.text, r.logprob) for r in alone]
    first_steps = [translator.translate(lines, fast=fast, max_output_length=1) for fast in (True, False)]
    errors = [abs(rough.logprob - exact.logprob) for rough, exact in zip(*first_steps, strict=True)]
    assert 0 < max(errors) < 0.05 and all(map(math.isfinite, errors))
