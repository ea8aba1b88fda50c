"""What `--preset auto` sees in the data, and when it is the default."""

import os
import random
import threading

import pytest
import yaml

from s2s.config.commands import TrainConfig
from s2s.data.parallel import Pair
from s2s.run.choices import choose
from s2s.run.traits import traits_of
from tests.helpers import column, data_flags, inflected_rows, pronounced_rows, run, toy_pairs, write_rows

PHONES = pronounced_rows(50, 0)
SHORT = "--max-updates 2 --rnn-num-hidden 16 --num-embed 8 --preset auto"


@pytest.fixture
def choices(tmp_path):
    def chosen(rows, *flags):
        done = run("train", write_rows(tmp_path / "rows.tsv", rows), "-o", tmp_path / "model", "--dry-run", *flags).ok()
        assert not (tmp_path / "model").exists()
        return yaml.safe_load(done.out)

    return chosen


@pytest.mark.parametrize(
    ("flags", "is_auto"),
    [
        ({}, True),
        ({"copy": True, "batch_size": 10, "family": "transducer"}, True),
        ({"encoder": "rnn"}, False),
        ({"decoder": "rnn"}, False),
        ({"rnn_num_hidden": 8}, True),
        ({"preset": "char"}, False),
        ({"params": "model"}, True),
    ],
)
def test_it_is_the_default_unless_an_encoder_a_decoder_or_a_preset_is_named(flags, is_auto):
    given = TrainConfig.gather({"file": ["data/cmu.dict.gz"], **flags})
    assert (given.get("preset") == "auto") == is_auto and given["output"] == "cmu-model"


@pytest.mark.parametrize(
    ("rows", "tokenizer", "copy", "makes_rows"),
    [
        (PHONES, ["char", "word"], False, False),
        ([(phones, word) for word, phones in PHONES], ["word", "char"], False, False),
        ([(word, word.upper()) for word, _ in PHONES], ["char", "char"], False, False),
        ([(" ".join(word * 2), " ".join(word)) for word, _ in PHONES], ["word", "word"], True, False),
        ([row[:2] for row in inflected_rows(50, 0)], ["char", "char"], True, False),
        (inflected_rows(50, 0), ["char", "char"], True, True),
    ],
    ids=["pronunciation", "spelling from phones", "another script", "spaced letters", "normalisation", "inflection"],
)
def test_word_tasks(choices, rows, tokenizer, copy, makes_rows):
    chosen = choices(rows)
    assert (chosen["tokenizer"], chosen["copy"], chosen["validation_split"]) == (tokenizer, copy, 5)
    assert {("hallucinate" in member) for member in chosen["members"]} == {makes_rows}
    assert len({(member["family"], member["backward"]) for member in chosen["members"]}) > 2


def test_a_large_alphabet_gets_attention_alone(choices):
    rng = random.Random(0)
    rows = [("".join(rng.choices("abc", k=6)), "".join(chr(0x4E00 + 5 * n + k) for k in range(5))) for n in range(1000)]
    assert {member["family"] for member in choices(rows)["members"]} == {"recurrent"}


def test_flags_overrule(choices):
    chosen = choices(PHONES, "--family transducer --batch-size 7 --tokenizer char --validation-split 20% --seed 2")
    assert (
        chosen.items() >= {"batch_size": 7, "tokenizer": ["char", "char"], "validation_split": 0.2, "seed": 2}.items()
    )
    assert all(member["family"] == "transducer" and "batch_size" not in member for member in chosen["members"])


@pytest.mark.parametrize("rows", [PHONES, toy_pairs(50, 0)], ids=["words", "sentences"])
def test_a_budget_leaves_the_plan_whole(choices, rows):
    assert choices(rows, "--max-seconds 0.001") == choices(rows) | {"max_seconds": 0.001}


@pytest.mark.parametrize(
    ("flags", "changed"),
    [("--num-embed 128", {"num_embed": [128, 128]}), ("--num-layers 2", {"num_layers": [2, 2]})],
)
def test_a_size_changes_nothing_else(choices, flags, changed):
    usual = choices(PHONES)
    members = [{name: value for name, value in own.items() if name not in changed} for own in usual["members"]]
    assert choices(PHONES, flags) == usual | changed | {"members": members}


def test_a_family_gets_an_ensemble_of_its_own(choices):
    chosen = choices(PHONES, "--family recurrent")
    assert [member["family"] for member in chosen["members"]] == ["recurrent"] * 4
    assert chosen["tokenizer"] == ["char", "word"] and chosen["validation_split"] == 5


def test_sentences_get_subwords_and_resume(choices, toy, out):
    chosen = choices(toy_pairs(50, 0))
    assert chosen["tokenizer"] == "bpe" and "members" not in chosen
    assert "sentences" in run("train", data_flags(toy), "-o", out, SHORT).ok().err
    assert "Resuming" in run("train", "--config", out / "args.yaml", "--max-updates 3").ok().err
    assert "Resuming" in run("train", data_flags(toy), "-o", out, SHORT, "--max-updates 4").ok().err
    assert column(out, "updates") == [2, 3, 4]


@pytest.mark.parametrize("rows", [50, 19_999, 20_000, 29_000, 149_999, 150_000, 10**7])
def test_a_corpus_of_20000_pairs_or_more_samples_its_softmax(rows):
    traits = traits_of([Pair(0, *pair) for pair in toy_pairs(50, 0)], rows, rows)
    chosen = choose({}, traits, parent=None, may_be_ensemble=True)
    assert chosen.get("softmax_samples", 0) == (chosen["subword_vocab_size"] // 8 if rows >= 20_000 else 0)


def test_factors_and_prepared_data_get_one_model(toy, tmp_path):
    factors = ["-sf", toy / "train.len", "-vsf", toy / "dev.len"]
    run("train", data_flags(toy), factors, "-o", tmp_path / "a", SHORT).ok()
    run("prepare_data", data_flags(toy)[:4], "-o", tmp_path / "prepared").ok()
    run("train", "-d", tmp_path / "prepared", data_flags(toy)[4:], "-o", tmp_path / "b", SHORT).ok()
    assert column(tmp_path / "a", "updates") == column(tmp_path / "b", "updates") == [2]


@pytest.mark.parametrize("rows", [PHONES, toy_pairs(50, 0)], ids=["words", "sentences"])
def test_a_pipe_is_read_like_a_file(choices, tmp_path, rows):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=write_rows, args=(pipe, rows), daemon=True).start()
    piped = yaml.safe_load(run("train", pipe, "-o", tmp_path / "model", "--dry-run").ok().out)
    assert piped | {"pairs": None} == choices(rows) | {"pairs": None}


@pytest.mark.parametrize(
    ("member", "mention"),
    [
        ({"batch_sise": 3}, "batch_size"),
        ({"tokenizer": "char"}, "all members"),
        ({"learning_rate_scheduler_type": "plateau-reduce"}, "linear"),
        ({"backward": True, "learning_rate_scheduler_type": "linear", "learning_rate_decay_length": 2}, "forward"),
    ],
)
def test_a_wrong_list_of_members_is_refused(tmp_path, out, member, mention):
    (config := tmp_path / "a.yaml").write_text(yaml.safe_dump({"preset": "auto", "members": [member]}))
    run("train", write_rows(tmp_path / "rows.tsv", PHONES), "-o", out, "--config", config).refused(mention)
