"""The plain command on lines, large lexicons and short strings, through every interface."""

import json
import random
import re
from collections import Counter

import numpy as np
import pytest

import s2s
from s2s import checkpoint
from s2s.config.data import TextConfig
from s2s.data.codec import Codec
from s2s.data.corpus import Corpus, Side
from s2s.data.noise import with_noisy_rows
from s2s.data.parallel import Pair
from s2s.data.prepare.labelling import labelled, with_learnt_labels
from s2s.data.profiles import sample_rows
from s2s.data.vocab import Vocabulary
from s2s.export.runtime import OnnxTranslator
from s2s.metrics.scores import edit_distance
from s2s.run import choices, traits
from s2s.run.traits import TaskKind, traits_of
from s2s.run.words import WordRows
from s2s.text.tokenizers import CharTokenizer
from tests.helpers import (
    SHARED,
    TINY_MEMBERS,
    accented_lines,
    lines_of,
    pronounced_rows,
    run,
    toy_pairs,
    write_lines,
    write_rows,
)

TINY_LABELLER = (
    "--labeller-num-embed 16 --labeller-num-hidden 16 --labeller-num-layers 2 --encoder-output-dropout 0.1 "
    "--initial-learning-rate 0.02 --learning-rate-warmup 10 --learning-rate-decay-length 200 --workers 1"
)
LINES, NEW_LINES = accented_lines(200, 0), accented_lines(30, 1)


@pytest.fixture(scope="module")
def accents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accents")
    log = run("train", write_rows(folder / "rows.tsv", LINES), "-o", folder / "model", TINY_LABELLER).ok().err
    assert "lines that are rewritten in order: aligning" in log and "WER on 20 held-out lines: 0.0 (CER 0.0)" in log
    run("export", "-m", folder / "model", "-o", folder / "model.onnx").ok()
    return folder / "model"


@pytest.fixture(scope="module")
def large_lexicon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lexicon")
    rows = [(word, phones.replace("K", "K S")) for word, phones in pronounced_rows(400, 0)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(traits, "_LARGE_LIST", 300)
        log = run("train", write_rows(folder / "rows.tsv", rows), "-o", folder / "model", TINY_LABELLER).ok().err
    assert "a large list of words" in log and "Accuracy on 40 held-out words: 100.0%" in log
    return folder / "model"


def both_ways(model, lines):
    """Returns the outputs, which the exported file must give too."""
    results = s2s.Translator(model).translate(lines)
    exported = OnnxTranslator(model.with_suffix(".onnx")).translate(lines)
    assert [output.text for output in exported] == [result.text for result in results]
    assert [output.probability for output in exported] == pytest.approx([r.probability for r in results], abs=1e-3)
    assert not any(result.warnings for result in [*results, *exported])
    return [result.text for result in results]


def test_lines_are_learnt_and_none_is_stored(accents):
    sources, targets = zip(*NEW_LINES, strict=True)
    assert both_ways(accents, sources) == list(targets)
    assert not (accents / "known.json").exists()


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("Mole a SOLE sole.", "Molé à SOLÉ solé."),
        ("mole A sole.", "molé À solé."),
        ("molè a sole\N{COMBINING GRAVE ACCENT} sole\N{COMBINING LOW LINE} sole.", "molè à solè sole̲ solé."),
        ("sole 12,5 км <b>😀</b> ▁ sole.", "solé 12,5 км <b>😀</b> ▁ solé."),
        ("?!", "?!"),
    ],
)
def test_capitals_marks_and_unknown_characters_survive(accents, typed, expected):
    assert both_ways(accents, [typed]) == [expected]


def test_only_what_training_showed_is_changed(accents):
    rng = random.Random(0)
    lines = ["".join(rng.choices("abcdeilmnostXÿ .", k=rng.randint(1, 60))) + "x" for _ in range(100)]
    for line, result in zip(lines, s2s.Translator(accents).translate(lines, nbest_size=5), strict=True):
        for other in result.alternatives:
            assert other.text.replace("é", "e").replace("à", "a") == " ".join(line.split())


def test_a_line_of_any_length(accents):
    source, target = (" ".join(side * 4) for side in zip(*NEW_LINES, strict=True))
    assert both_ways(accents, [source, "m" * 1000]) == [target, "m" * 1000]


def test_scores_are_those_of_the_search(large_lexicon, accents):
    for model, source in ((large_lexicon, "tacecca"), (accents, "Mole a sole.")):
        translator = s2s.Translator(model)
        (result,) = translator.translate([source], nbest_size=2)
        scores = translator.score([source] * 2, [other.text for other in result.alternatives])
        assert [own.logprob for own in scores] == pytest.approx([o.logprob for o in result.alternatives], abs=1e-3)
        assert len(scores[0].token_logprobs) == len(result.tokens) + 1
        assert sum(scores[0].token_logprobs) == pytest.approx(scores[0].logprob)


def test_a_target_that_the_model_cannot_write_gets_a_bad_score(accents, tmp_path):
    rows = write_rows(tmp_path / "rows.tsv", [("mole sole", t) for t in ("molé solé", "mxlé solé", "m" * 200)])
    right, *wrong = map(float, run("score", "-m", accents, "--pairs", rows).lines)
    assert right + 5 < min(wrong)


def test_a_score_tells_whether_the_target_keeps_what_the_model_lacks(accents):
    targets = ["MOLÉ sölé", "MOLÉ solé", "molé sölé"]
    right, *wrong = s2s.Translator(accents).score(["MOLE söle"] * 3, targets)
    assert both_ways(accents, ["MOLE söle"]) == targets[:1] and not right.warnings
    assert right.logprob > max(score.logprob for score in wrong) + 3


def test_too_many_lines_are_thinned_out_and_still_labelled(monkeypatch, tmp_path, out):
    for module in (traits, choices):
        monkeypatch.setattr(module, "MOST_WORD_ROWS", 150)
    log = run("train", write_rows(tmp_path / "rows.tsv", LINES), "-o", out, TINY_LABELLER).ok().err
    assert "learns from 150 of the 200" in log and "WARNING" not in log
    assert [r.text for r in s2s.Translator(out).translate([s for s, _ in NEW_LINES])] == [t for _, t in NEW_LINES]


def test_each_output_token_attends_to_its_letter(large_lexicon):
    (result,) = s2s.Translator(large_lexicon).translate(["tacatat"], attention=True)
    assert result.text == "T A K S A T A T" and result.attention.argmax(1).tolist() == [0, 1, 2, 2, 3, 4, 5, 6, 7]


def test_constraints_and_avoided_phrases(accents):
    def output(**fields):
        return s2s.Translator(accents).translate([{"text": "mole sole a.", **fields}])[0]

    assert output(constraints=["sole"]).text == output(avoid=["solé"]).text == "molé sole à."
    assert "no output meets" in output(constraints=["tolé"]).error


def test_a_large_lexicon_has_its_table_and_writes_lexicons(large_lexicon):
    known = json.loads(
        run("translate", "-m", large_lexicon, "--output-type json", stdin=pronounced_rows(1, 0)[0][0]).out
    )
    assert known["answered_by"] == "table"
    lines = run(
        "translate", "-m", large_lexicon, "--output-type mfa --probability-mass 0.5", stdin="Tacetat\ncatanan\n"
    ).lines
    assert lines == ["Tacetat\t1.0\tT A S E T A T", "catanan\t1.0\tK S A T A N A N"]


def test_a_large_lexicon_learns_corrections_and_keeps_the_rest(large_lexicon, tmp_path, out):
    rows = write_rows(tmp_path / "new.tsv", [("zat", "Z A T"), ("tazan", "T A Z A N"), ("niz", "N I Z")])
    run("train", rows, "--params", large_lexicon, "-o", out, "--workers 1").ok()
    assert run("translate", "-m", out, stdin="nazat\ntacetat\n").lines == ["N A Z A T", "T A S E T A T"]


def test_lines_learn_corrections_and_keep_the_rest(accents, tmp_path, out):
    rows = [(f"unot {source}", f"ünot {target}") for source, target in LINES[:15]]
    run("train", write_rows(tmp_path / "new.tsv", rows), "--params", accents, "-o", out, "--workers 1").ok()
    sources, targets = zip(*NEW_LINES, ("unot sole a.", "ünot solé à."), rows[0], strict=True)
    results = s2s.Translator(out).translate(sources)
    assert [result.text for result in results] == list(targets)
    assert [result.answered_by for result in results[-2:]] == ["model", "table"]


def test_a_run_that_a_limit_ended_goes_on_to_the_same_model(accents, out):
    command = accents.with_name("rows.tsv"), "-o", out, TINY_LABELLER
    assert "A limit ended" in run("train", *command, "--max-updates 40").ok().err
    run("train", *command).ok()
    assert (out / "params.best").read_bytes() == (accents / "params.best").read_bytes()


def test_the_counts_alone_answer_when_a_budget_leaves_no_time(accents, out):
    run("train", accents.with_name("rows.tsv"), "-o", out, TINY_LABELLER, "--max-seconds 0.01").ok()
    assert run("translate", "-m", out, stdin=LINES[0][0]).lines == [LINES[0][1]]


def test_audit_finds_a_spoilt_line(tmp_path):
    rows = [*LINES[:7], (LINES[0][0] + " a sole.", LINES[0][1] + " a sole."), *LINES[7:]]
    lines = run("audit", write_rows(tmp_path / "rows.tsv", rows), "--max-updates 100 --folds 2").lines
    assert lines[1].startswith("8\t")


def test_evaluate_gives_error_rates_beside_those_of_the_input(tmp_path):
    pairs = write_rows(tmp_path / "test.tsv", [("mole sole tome bole", "molé solé tomé bole")])
    wer, cer = run("evaluate", "--pairs", pairs, stdin="molé solé tome bole\n").lines
    assert re.fullmatch(r"WER\|.* = 25.00 \(the unchanged input: 75.00\)", wer)
    assert re.fullmatch(r"CER\|.* = 5.26 \(the unchanged input: 15.79\)", cer)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--family labeller --preset char --validation-split 5", "--family labeller"),
        ("--output-dropout 0.1", "--output-dropout"),
        ("--num-layers 2", "--num-layers"),
    ],
)
def test_what_labels_cannot_do_is_refused(flags, named, tmp_path, out):
    run("train", write_rows(tmp_path / "rows.tsv", LINES), "-o", out, flags).refused(named)


def test_the_two_kinds_of_member_do_not_mix(tmp_path, out):
    config = write_lines(tmp_path / "a.yaml", ["preset: auto", "members: [{family: ngram}, {family: transducer}]"])
    flags = "--learning-rate-scheduler-type linear --learning-rate-decay-length 4"
    run("train", write_rows(tmp_path / "rows.tsv", LINES), "-o", out, "--config", config, flags).refused("cannot share")


def made_up_strings(kind):
    rng, rows = random.Random(0), []
    for _ in range(200):
        first, last = ("".join(rng.choices("abcdefghiklmnoprstuw", k=rng.randint(4, 8))).title() for _ in range(2))
        day, year, month = rng.randint(10, 28), rng.randint(1950, 2020), rng.randrange(3)
        rows.append(
            {
                "people": (f"{last.upper()}, {first} A.", f"{first} {last}"),
                "dates": (f"{['May', 'Jun', 'Jul'][month]} {day}, {year}", f"{year}-0{5 + month}-{day}"),
                "addresses": (f"{day} {last} Ave., Apt. {month}", f"{day} {last} Avenue, Apt {month}"),
            }[kind]
        )
    return rows


def task_of(rows):
    return traits_of([Pair(0, *row) for row in rows], len(rows), len(rows))


@pytest.mark.parametrize(
    ("rows", "task"),
    [
        (made_up_strings("people"), TaskKind.STRINGS),
        (made_up_strings("dates"), TaskKind.STRINGS),
        (made_up_strings("addresses"), TaskKind.LINES),
        (LINES, TaskKind.LINES),
        ([(source, re.sub(r"(\w\w)(?=\w)", r"\1 @@", source)) for source, _ in LINES[:30]], TaskKind.LINES),
        (
            [(source, source.translate(str.maketrans("abcdeilmnost", "абцдеилмност"))) for source, _ in LINES],
            TaskKind.LINES,
        ),
        ([(source.replace(" ", ""), source) for source, _ in LINES], TaskKind.LINES),
        ([(source.title() + " é", target.title() + " é") for source, target in toy_pairs(30, 0)], TaskKind.TRANSLATION),
        (toy_pairs(200, 0), TaskKind.TRANSLATION),
        ([(source, other) for (source, _), (other, _) in zip(LINES, LINES[1:], strict=False)], TaskKind.TRANSLATION),
    ],
)
def test_the_task_is_measured(rows, task):
    found = task_of(rows)
    assert (found.task, found.tokenizer) == (task, ("char", "char"))


def test_short_strings_are_read_whole_and_as_typed(tmp_path, out):
    rows = write_rows(tmp_path / "rows.tsv", made_up_strings("people"))
    sizes = "--rnn-num-hidden 8 --num-embed 8 --rnn-attention-num-hidden 8 --max-updates 2 --workers 1"
    assert "2 forward attention, 2 backward attention" in run("train", rows, "-o", out, sizes).ok().err
    (result,) = s2s.Translator(out).translate(["SMITH, Ann A. BELL, Tom A."])
    assert "".join(result.source_tokens) == "SMITH,▁Ann▁A.▁BELL,▁Tom▁A."
    assert checkpoint.read_description(out).model.copy


@pytest.mark.parametrize("repeated", [slice(0, 12), slice(None)], ids=["6% of the rows", "every row"])
def test_a_lexicon_with_repeats_is_no_running_text(repeated, tmp_path, out):
    rows = [*pronounced_rows(200, 0), ("tat", "T A T"), ("tat", "T E T")]
    assert not WordRows.of(Pair(0, *row) for row in rows + rows[repeated]).is_running_text
    path = write_rows(tmp_path / "rows.tsv", rows + rows[repeated])
    log = run("train", path, "-o", out, TINY_MEMBERS, "--max-updates 2 --workers 1").ok().err
    assert "a list of words" in log and "or else a copy: 0.0%" in log
    assert run("translate", "-m", out, "--output-type mfa", stdin="tat").lines == ["tat\t1.0\tT A T", "tat\t1.0\tT E T"]


def test_a_model_of_spaced_letters_takes_a_plain_word(tmp_path, out):
    rows = [(" ".join(word), " ".join(word + "n")) for word, _ in pronounced_rows(60, 0)]
    run("train", write_rows(tmp_path / "rows.tsv", rows), "-o", out, TINY_MEMBERS, "--max-updates 60 --workers 1").ok()
    spaced, plain = run("translate", "-m", out, stdin="t a t a\ntata\n").lines
    assert spaced == plain and " " in plain


@pytest.mark.slow
@pytest.mark.skipif(not (SHARED / "words/strings").is_dir(), reason="needs the shared data")
@pytest.mark.parametrize("kind", ["dates", "people", "addresses"])
def test_short_strings_are_cleaned(kind, out):
    run("train", SHARED / f"words/strings/{kind}.train.tsv", "-o", out, "--workers 1").ok()
    sources, targets = zip(
        *(line.split("\t") for line in lines_of(SHARED / f"words/strings/{kind}.test.tsv")), strict=True
    )
    outputs = run("translate", "-m", out, stdin="\n".join(sources)).lines
    assert sum(output == target for output, target in zip(outputs, targets, strict=True)) >= 288


def test_the_self_check_passes(accents):
    done = run("translate", "-m", accents, "--check-backend", stdin="mole").ok()
    assert "ok" in done.err and "FAILED" not in done.err


def with_typos(lines):
    rng = random.Random(0)

    def typed(letter):
        other = rng.choice("abcdeilmnost")
        return rng.choices([letter, other, "", letter + other], [90, 5, 2, 3])[0]

    return [("".join(map(typed, line)), line) for line, _ in lines]


def test_only_noisy_lines_get_made_up_rows(tmp_path, out):
    for rows, count in ((with_typos(LINES), "800"), (LINES, None)):
        printed = run("train", write_rows(tmp_path / "rows.tsv", rows), "-o", out, "--dry-run").ok().out
        assert (re.findall(r"hallucinate: (\d+)", printed) or [None])[-1] == count


def test_made_up_rows_spell_real_targets_with_about_as_many_errors():
    pairs = [tuple(map(CharTokenizer().split, row)) for row in with_typos(LINES)]
    vocab = Vocabulary.build(Counter(token for pair in pairs for side in pair for token in side))
    codec = Codec(TextConfig(tokenizer=("char", "char")), CharTokenizer(), CharTokenizer(), (vocab,), vocab)
    corpus = Corpus(*(Side.from_lists([[vocab.encode(pair[k])] for pair in pairs]) for k in (0, 1)))
    codec = with_learnt_labels(codec, corpus)
    noisy = with_noisy_rows(labelled(corpus, codec), codec, 600, seed=1)
    rows = sample_rows(noisy, codec)
    assert sorted(row.target for row in rows[200:]) == sorted([line for line, _ in LINES] * 3)
    real, made_up = (np.mean([edit_distance(*row[:2]) for row in part]) for part in (rows[:200], rows[200:]))
    assert 0.6 * real < made_up < 1.1 * real and len({row.source for row in rows}) > 700


def test_counts_are_not_averaged(accents, tmp_path):
    run("average", accents / "params.best", accents / "params.best", "-o", tmp_path / "mean").refused("counts")


def test_a_very_long_row_is_trained_on(tmp_path, out):
    long = tuple(" ".join(side) for side in zip(*LINES, strict=True))
    rows = write_rows(tmp_path / "rows.tsv", [*LINES, long])
    assert "201 kept, 0 dropped" in run("train", rows, "-o", out, TINY_LABELLER, "--max-updates 2").ok().err
    assert "Resuming" in run("train", rows, "-o", out, TINY_LABELLER, "--max-updates 4").ok().err


def test_transliterated_lines_keep_their_capitals_and_numbers(tmp_path, out):
    cyrillic = str.maketrans("abcdeilmnost", "абцдеилмност")
    rows = write_rows(tmp_path / "rows.tsv", [(source, source.translate(cyrillic)) for source, _ in LINES])
    run("train", rows, "-o", out, TINY_LABELLER, "--max-updates 20").ok()
    assert run("translate", "-m", out, stdin="Mole 12, SOLÉ.").lines == ["Моле 12, СОЛЕ."]
