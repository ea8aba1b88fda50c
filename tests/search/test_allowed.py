"""--allowed-outputs: the search among a list, in each search and through each interface."""

import itertools
import json
import random

import pytest

import s2s
from s2s.inference import allowed_list
from tests.helpers import pronounced_rows, run, save_model, tiny_ensemble, tiny_labelling_model, tiny_model, write_lines
from tests.serve.server import serving

MODELS = {
    "attention": tiny_model,
    "copying": lambda: tiny_model(copy=True),
    "transducer": lambda: tiny_model(family="transducer", copy=True),
    "ensemble": lambda: tiny_ensemble(copy=True),
}


def random_texts(count, tokens, seed):
    rng = random.Random(seed)
    return list(dict.fromkeys(" ".join(rng.choices(tokens, k=rng.randint(1, 5))) for _ in range(count)))


def nbest(results):
    return [[(found.text, pytest.approx(found.logprob, abs=1e-3)) for found in own.alternatives] for own in results]


@pytest.mark.parametrize("kind", MODELS)
def test_a_wide_beam_equals_scoring_the_whole_list(kind, tmp_path):
    translator = s2s.Translator(save_model(MODELS[kind](), tmp_path / "model"))
    outputs, sources = random_texts(40, "abcd" if kind == "attention" else "abcxy", 0), random_texts(6, "abxy", 1)
    results = translator.translate(sources, allowed_outputs=outputs, beam_size=64, nbest_size=3)
    for source, result in zip(sources, results, strict=True):
        scores = translator.score([source] * len(outputs), outputs)
        writable = [
            (own.score, text) for own, text in zip(scores, outputs, strict=True) if set(text) <= {*"abcd ", *source}
        ]
        expected = sorted(writable)[:3]
        assert [found.text for found in result.alternatives] == [text for _, text in expected]
        assert [found.score for found in result.alternatives] == pytest.approx([cost for cost, _ in expected], abs=1e-3)
        assert result.probability is None


@pytest.mark.parametrize("kind", [*MODELS, "labeller", "ngram"])
def test_the_kernels_search_as_the_reference_does(kind, tmp_path):
    if kind in MODELS:
        model, outputs, sources = MODELS[kind](), random_texts(300, "abcdxy", 0), random_texts(12, "abcx", 1)
    else:
        model, outputs = tiny_labelling_model(kind)[0], [phones for _, phones in pronounced_rows(400, 1)]
        sources = [word for word, _ in pronounced_rows(12, 1)]
    folder = save_model(model, tmp_path / "model")
    fast, plain = s2s.Translator(folder), s2s.Translator(folder, backend="reference")
    for count, size in ((12, 3), (1, 1), (5, 2)):
        options = {"allowed_outputs": outputs, "beam_size": size, "nbest_size": size}
        results = fast.translate(sources[:count], **options)
        assert nbest(results) == [
            [(h.text, h.logprob) for h in r.alternatives] for r in plain.translate(sources[:count], **options)
        ]
        assert {found.text for result in results for found in result.alternatives} <= set(outputs)
        assert count < 12 or sum(bool(result.text) for result in results) > 3


def test_labels_find_each_listed_output_that_they_can_write(tmp_path):
    translator = s2s.Translator(save_model(tiny_labelling_model("ngram")[0], tmp_path / "model"))
    (free,) = translator.translate(["cace"], nbest_size=64)
    outputs = [found.text for found in free.alternatives][1::2]
    (result,) = translator.translate(["cace"], allowed_outputs=[*outputs, "T T T"], nbest_size=32)
    assert len(outputs) > 1 and [found.text for found in result.alternatives] == outputs
    assert "none of the allowed outputs" in translator.translate(["cace"], allowed_outputs=["T T T"])[0].error


def test_known_words_keep_to_the_list_too(lexicon_model):
    translator = s2s.Translator(lexicon_model)
    results = translator.translate(["test", "stint", "cent"], allowed_outputs=["t i s", "S T I N T", "S E N T"])
    assert [(r.text, r.answered_by) for r in results] == [
        ("t i s", "table"),
        ("S T I N T", "model"),
        ("S E N T", "model"),
    ]


def test_the_output_is_spelt_as_listed_and_may_be_long(inflector):
    translator = s2s.Translator(inflector)
    for outputs in (["WALKED", "TALKED"], ["Walked", "Talked"], ["walked" * 20]):
        assert translator.translate(["Walk"], features="V;PST", allowed_outputs=outputs)[0].text == outputs[0]


def test_a_list_of_capitalised_names_suits_a_model_that_knows_only_some_capitals(tmp_path):
    translator = s2s.Translator(save_model(tiny_model(tokens="abcA"), tmp_path / "model"))
    sources = random_texts(9, "abc", 0)
    small, capitals = (
        [r.text for r in translator.translate(sources, allowed_outputs=list(own))] for own in ("ab", "AB")
    )
    assert all(old == "b" or new == "A" for old, new in zip(small, capitals, strict=True)) and "a" in small


def test_subwords_sampling_and_phrases_keep_to_the_list(learnt_bpe):
    translator, outputs = (
        s2s.Translator(learnt_bpe),
        list(map(" ".join, itertools.permutations(["eins", "drei", "vier"], 2))),
    )
    assert translator.translate(["one two three"], allowed_outputs=outputs)[0].text in outputs
    assert translator.translate(["one three"], allowed_outputs=outputs, attention=True)[0].text == "eins drei"
    assert (
        "drei" not in translator.translate([{"text": "one three", "avoid": ["drei"]}], allowed_outputs=outputs)[0].text
    )
    samples = translator.translate(["two two"] * 9, allowed_outputs=outputs, sample=True, seed=1)
    assert {result.text for result in samples} <= set(outputs)


def test_a_changed_file_is_read_again(learnt, tmp_path):
    translator = s2s.Translator(learnt)
    for text in ("eins", "zwei drei"):
        path = write_lines(tmp_path / "list.txt", [text])
        assert translator.translate(["four"], allowed_outputs=path)[0].text == text


def test_the_command_and_the_server(learnt, tmp_path):
    path = write_lines(tmp_path / "list.txt", ["eins drei", "", "zwei  vier ", "elf"])
    done = run("translate", "-m", learnt, "--allowed-outputs", path, "--nbest-size 5", stdin="two five\n")
    assert json.loads(done.out)["translations"] == ["zwei vier", "eins drei"] and "1 of its 3 outputs" in done.err
    with serving(learnt, ["--allowed-outputs", path]) as server:
        path.unlink()
        for fields, expected in (
            ({}, "zwei vier"),
            ({"beam_size": 3}, "zwei vier"),
            ({"allowed_outputs": ["eins"]}, "eins"),
        ):
            assert (
                server.post("/translate", json={"text": "two five"} | fields).json()["translations"][0]["text"]
                == expected
            )
        assert "allowed_outputs is empty" in server.post("/translate", json={"text": "a", "allowed_outputs": []}).text


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ([" "], "is empty"),
        (["elf"], "lacks a symbol"),
        (["eins"] * 11, "limit is 10 lines"),
        (["eins " * 300], "line 1"),
        (["one\teins"] * 3, "looks like a table"),
    ],
)
def test_a_bad_list_is_refused(lines, named, learnt, tmp_path, monkeypatch):
    monkeypatch.setattr(allowed_list, "MAX_OUTPUTS", 10)
    path = write_lines(tmp_path / "list.txt", lines)
    run("translate", "-m", learnt, "--allowed-outputs", path, stdin="one\n").refused(path, named)


@pytest.mark.parametrize(
    ("rows", "outputs"),
    [
        (["name", "ab", "ba"], {"ab", "ba"}),
        (["ba ab", "ab"], {"ba ab", "ab"}),
        (["output", "de", "no"], {"de", "no"}),
        (["de", "en"], None),
        (["no", "yes"], None),
    ],
)
def test_the_first_row_of_a_csv_list_is_a_header_only_if_that_is_clear(tmp_path, rows, outputs):
    model = save_model(tiny_model(tokens=["ab", "ba", "de", "en", "no", "yes", "name"]), tmp_path / "model")
    flags = "--allowed-outputs", write_lines(tmp_path / "list.csv", rows), "--nbest-size 5"
    done = run("translate", "-m", model, *flags, stdin=b"ab\n")
    if outputs:
        assert set(json.loads(done.ok().out)["translations"]) == outputs
    else:
        assert done.status == 2 and "may be a header or an output" in done.err
