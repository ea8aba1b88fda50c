"""The aligner, and the labels that come from it."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest

from s2s.data import alignment
from s2s.data.alignment import UNEXPLAINED, Aligner
from s2s.data.labels import LabelSet
from s2s.data.vocab import UNK
from s2s.text.tokenizers import OTHER_CASE, SAME, CharTokenizer

RUNS = {"a": "α", "b": "β", "x": "κσ", "h": "", "o": "ω", "q": "κβα", "n": "ν"}


def spelt(count, lengths, seed=0):
    rng = random.Random(seed)
    sources = ["".join(rng.choices(list(RUNS), k=rng.randint(*lengths))) for _ in range(count)]
    return [(source, "".join(map(RUNS.get, source))) for source in sources]


def fitted(pairs):
    aligner = Aligner({})
    aligner.fit(pairs)
    return aligner


@pytest.mark.parametrize("lengths", [(2, 8), (60, 90)], ids=["words", "past the band"])
def test_it_finds_what_each_letter_writes_in_another_alphabet(lengths):
    pairs = spelt(3000 // lengths[1], lengths)
    assert fitted(pairs).run_lengths(pairs) == [[len(RUNS[letter]) for letter in source] for source, _ in pairs]


def test_a_very_long_pair_is_aligned_within_the_band():
    letters = random.Random(0).choices("abon", k=5000)
    source = "".join(letter + "xh" * (k % 50 == 0) for k, letter in enumerate(letters))
    (sizes,) = fitted(spelt(300, (2, 8))).run_lengths([(source, "".join(map(RUNS.get, source)))])
    assert sizes == [len(RUNS[letter]) for letter in source]


def test_the_expected_counts_are_those_of_all_alignments():
    source, target, rng = "abx", "βκσα", np.random.default_rng(0)
    counts = rng.random(1 << alignment._TABLE_BITS).astype(np.float32)
    lattice, found, expected = alignment._Lattice([(source, target)], 3), np.zeros_like(counts), Counter()
    lattice.add_expected_counts(counts, found)
    weights, whole = lattice._weights(counts), 0
    for sizes in (sizes for sizes in itertools.product(range(4), repeat=3) if sum(sizes) == len(target)):
        edges = [(k, size, sum(sizes[:k]), 0) for k, size in enumerate(sizes)]
        whole += (weight := math.prod(float(weights[edge]) for edge in edges))
        for edge in edges:
            expected[lattice.slots[edge]] += weight
    assert found[list(expected)] == pytest.approx([weight / whole for weight in expected.values()], rel=1e-4)
    assert found.sum() == pytest.approx(len(source))


def test_a_target_that_is_far_too_long_is_unexplained_and_spoils_no_other():
    pairs = [("ab", "α" * 40), *spelt(100, (2, 8))]
    first, second, *_ = fitted(pairs).run_lengths(pairs)
    assert first == [UNEXPLAINED] * 2 and sum(second) == len(pairs[1][1])
    assert next(LabelSet.none(False).extended(pairs).encode(pairs[:1])) == [UNK] * 2


def test_an_insertion_belongs_to_the_character_before_it():
    words = ["".join(random.Random(k).choices("abcdefg", k=5)) for k in range(200)]
    labels = LabelSet.none(False).extended([(word + "s", word + "-s") for word in words])
    assert {label for _, label in labels.counts} == {SAME, SAME + "-"}


@pytest.mark.parametrize("seed", range(5))
def test_labels_spell_their_targets_after_any_edits(seed):
    rng, split, pairs = random.Random(seed), CharTokenizer().split, []
    for _ in range(40):
        source = "".join(rng.choices("abcde▁ é😀<s>", k=rng.randint(1, 120))).strip() or "a"
        target = "".join(rng.choice([c] * 12 + ["", "z", c + "q", "q" + c]) for c in source) or "z"
        pairs.append((split(source), split(target)))
    labels = LabelSet.none(False).extended(pairs)
    explained = [(pair, ids) for pair, ids in zip(pairs, labels.encode(pairs), strict=True) if UNK not in ids]
    assert len(explained) > 35
    assert all(labels.decode(source, ids) == target for (source, target), ids in explained)


def test_new_labels_come_after_the_old_ones_and_all_are_stored(tmp_path):
    old = LabelSet.none(True).extended([(source, list(target)) for source, target in spelt(100, (2, 8))])
    new = old.extended([("zab", ["TS", "α", "β"])])
    assert new.vocab.entries == [*old.vocab.entries, "TS"] and new.allows("z", "TS") and not new.allows("a", "TS")
    (tmp_path / "labels").write_bytes(new.to_json())
    loaded = LabelSet.load(tmp_path / "labels", True)
    assert (loaded.vocab, loaded.counts) == (new.vocab, new.counts)


def test_a_change_of_case_is_one_label_for_all_letters():
    labels = LabelSet.none(False).extended([(word, word.title()) for word in ("ann", "bob", "cy", "di", "ed", "max")])
    assert {label for _, label in labels.counts} == {SAME, OTHER_CASE}
    assert labels.allows("x", OTHER_CASE) and not labels.allows("ж", OTHER_CASE)
