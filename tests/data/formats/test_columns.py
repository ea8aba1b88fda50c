"""Files as people have them: columns are judged by what they hold, and a doubt is a question that can be answered."""

import datetime
import io
import itertools
import json
import random
import shlex

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import s2s
from s2s.errors import InputError
from tests.data.formats.writers import delimited, jsonl, save, tmx_of, workbook
from tests.helpers import SHARED, inflected_rows, needs_shared, pronounced_rows, run, toy_pairs, write_rows

SENTENCES = list(dict.fromkeys((f"{en.capitalize()}.", f"{de.capitalize()}.") for en, de in toy_pairs(60, 1)))
LEXICON = pronounced_rows(60, 1)
PLURALS = [(lemma, f"{lemma}s") for lemma, _, _ in inflected_rows(60, 1)]
CYRILLIC = [(word, word.translate(str.maketrans("aeicstn", "аеицстн"))) for word, _ in LEXICON]
DAYS = [datetime.date(1950, 1, 1) + datetime.timedelta(397 * k) for k in range(60)]
DATES = [(f"{day:%B} {day.day}, {day.year}", day.isoformat()) for day in DAYS]
ONES = ["", " one", " two", " three", " four", " five", " six", " seven", " eight", " nine"]
TENS = {2: "twenty", 3: "thirty", 4: "forty", 5: "fifty"}
NUMBERS = [(str(k), TENS[k // 10] + ONES[k % 10]) for k in range(21, 60)]


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def rows_of(path, **options):
    rows = s2s.read_pairs(path, **options)
    return [(row.source, *row.targets, *filter(None, [row.features.strip()])) for row in rows if row.targets[0]]


@pytest.fixture
def read(tmp_path):
    return lambda name, content, **options: rows_of(save(tmp_path / name, content), **options)


def advised_columns(error):
    """Each --columns of the message, as a shell would pass it."""
    return [shlex.split(rest)[0] for rest in str(error).split("--columns ")[1:]]


def beside(pairs, *makers):
    return [(*pair, *(make(k) for make in makers)) for k, pair in enumerate(pairs)]


def before(pairs, *makers):
    return [(*row[2:], *row[:2]) for row in beside(pairs, *makers)]


def constant(text):
    return lambda k: text


def one_of(*texts):
    return lambda k: texts[k * k % 7 % len(texts)]


CODES = constant("eng"), constant("deu")
READABLE = {
    "a corpus under the key source": (
        "a.json",
        jsonl(["uid", "native word", "latin word", "source"], [
            (f"rus{k}", *row) for k, row in enumerate(beside(CYRILLIC, one_of("Wiki", "News")))
        ]),
        CYRILLIC,
    ),
    "language codes": ("a.txt", tsv(before(SENTENCES, *CODES)), SENTENCES),
    "named codes": (
        "a.csv",
        delimited([("source_lang", "target_lang", "text", "translation"), *before(SENTENCES, *CODES)]),
        SENTENCES,
    ),
    "named ids": (
        "a.csv",
        delimited([("source_id", "target_id", "en", "de"), *before(SENTENCES, str, lambda k: str(k * 977))]),
        SENTENCES,
    ),
    "citations": (
        "a.csv",
        delimited([
            ("English", "German", "source", "reference"), *beside(SENTENCES, one_of("book", "web"), "p. {}".format)
        ]),
        SENTENCES,
    ),
    "messy and clean": (
        "a.csv", delimited([("messy", "clean"), *((a.upper(), a) for a, _ in PLURALS)]),
        [(a.upper(), a) for a, _ in PLURALS],
    ),
    "before and after": ("a.csv", delimited([("before", "after"), *PLURALS]), PLURALS),
    "singular and plural": ("a.csv", delimited([("singular", "plural"), *PLURALS]), PLURALS),
    "date and iso": ("a.csv", delimited([("date", "iso"), *DATES]), DATES),
    "languages in German": ("a.csv", delimited([("Deutsch", "Englisch"), *SENTENCES], ";"), SENTENCES),
    "scripts": ("a.tsv", tsv([("roman", "russian"), *CYRILLIC]), CYRILLIC),
    "Indonesian": ("a.csv", delimited([("en", "id", "score"), *beside(SENTENCES, str)]), SENTENCES),
    "word and words": ("a.tsv", tsv([("word", "words"), *PLURALS]), [("word", "words"), *PLURALS]),
    "an irregular first row": ("a.tsv", tsv([("be", "was"), *PLURALS]), [("be", "was"), *PLURALS]),
    "a first word with one phone": ("a.tsv", tsv([("oh", "OW"), ("ow", "OW W"), *LEXICON]), None),
    "numbered names": ("a.csv", delimited([("sentence1", "sentence2"), *SENTENCES]), SENTENCES),
    "a title with a date": ("a.xlsx", workbook([["Words"], ["Of", "2024"], ["source", "target"], *PLURALS]), PLURALS),
    "tones as phones": ("a.dict", "mama m a 1 m a 5\nni n i 3 h\n", [("mama", "m a 1 m a 5"), ("ni", "n i 3 h")]),
    "ids in a lexicon": ("a.tsv", "word\tid\tipa\n" + tsv((w, "1", phones) for w, phones in LEXICON), LEXICON),
    "a greeting first": ("a.tsv", tsv([("Hello", "Hallo"), *SENTENCES]), None),
    "a capital first": ("a.tsv", tsv([("Monday", "Mondays"), *PLURALS]), None),
    "remarks in names": ("a.csv", delimited([("Word (French)", "IPA (broad)"), *LEXICON]), LEXICON),
    "numbers as names": ("a.csv", delimited([("0", "1"), *LEXICON]), LEXICON),
    "a split in capitals": ("a.tsv", tsv(beside(PLURALS, one_of("TRAIN", "DEV"))), PLURALS),
    "tags of homographs": ("a.tsv", tsv((w, f"{p} {t[0]}", t) for w, p in LEXICON for t in ("NOUN", "VERB")), None),
    "an empty input": ("a.jsonl", jsonl(["instruction", "input", "output"], [(a, "", b) for a, b in PLURALS]), PLURALS),
    "a mapping": ("a.json", json.dumps(dict(LEXICON)), LEXICON),
    "a list for each column": ("a.json", json.dumps({"en": ["a", "b"], "de": ["c", "d"]}), [("a", "c"), ("b", "d")]),
    "bars": ("a.txt", "".join(f"{word}|{phones}\n" for word, phones in LEXICON), LEXICON),
    "counts": ("a.dict", "".join(f"{word} {len(word) * 40} {phones}\n" for word, phones in LEXICON), LEXICON),
    "a completion first": ("a.jsonl", jsonl(["completion", "prompt"], [pair[::-1] for pair in PLURALS]), PLURALS),
    "an answer first": ("a.jsonl", jsonl(["answer", "question"], [pair[::-1] for pair in PLURALS]), PLURALS),
    "answers in a list": ("a.jsonl", '{"word": "either", "ipa": ["iðɚ", "aɪðɚ"]}', [("either", "iðɚ", "aɪðɚ")]),
    "numbers with a class": ("a.tsv", tsv(beside(NUMBERS, constant("cardinal"))), NUMBERS),
    "HTK": ("a.txt", "".join(f"{w}   [{w}]   {phones}\n" for w, phones in LEXICON), LEXICON),
    "Julius": ("a.dict", tsv((w, f"[{w}]", phones) for w, phones in LEXICON), LEXICON),
    "a noise": ("a.dict", "<noise> [noise]\ncat k a t\n", [("<noise>", "[noise]"), ("cat", "k a t")]),
    "variants in CSV": ("a.csv", "READ(1), r iː d\nREAD(2), r ɛ d\n", [("READ", "r iː d"), ("READ", "r ɛ d")]),
    "odd words": ("a.tsv", tsv([("web 2.0", "W E B"), ("f(1)", "E F"), ("# 1", "W A N"), *LEXICON]), None),
    "whole probabilities": ("a.dict", "".join(f"{w} 1 {phones}\n" for w, phones in LEXICON), LEXICON),
    "colons": ("a.txt", "# v: 1\n" + "".join(f"{w}: {w}an {w}ui\n" for w, _ in LEXICON),
               [(w, f"{w}an {w}ui") for w, _ in LEXICON]),
    "Anki": ("a.txt", "#separator:tab\n#html:true\n" + tsv(beside(SENTENCES, one_of("", "lesson1"))), SENTENCES),
    "a JSON array": (
        "a.json", json.dumps([{"translation": {"en": a, "de": b}} for a, b in SENTENCES], indent=1), SENTENCES
    ),
    "a wrapped array": ("a", json.dumps({"version": 1, "data": [{"en": a, "de": b} for a, b in PLURALS]}), PLURALS),
    "an array of arrays": ("a", json.dumps(PLURALS), PLURALS),
    "notes on the first sheet": ("a.xlsx", workbook([["Read me"], ["Collected in May"]], PLURALS), PLURALS),
    "commas in a .tsv": ("a.tsv", delimited(PLURALS), PLURALS),
    "a sorted table with few lemmas": (
        "a.tsv", tsv((f"kala{k // 40}", f"kala{k // 40}{a[:2]}", f"N;C{k}") for k, (a, _) in enumerate(PLURALS)), None
    ),
    "tags in small letters": ("a.tsv", tsv(inflected_rows(60, 1)).lower().replace(";", "."), None),
    "CoNLL-U Plus": (
        "a.txt", "# global.columns = ID FORM UPOS LEMMA\n1\tcats\tNOUN\tcat\n\n", [("cats", "cat", "NOUN")]
    ),
    "a TMX placeholder": ("a.tmx", tmx_of([{"en": "one<ph>&lt;br/&gt;</ph>two", "de": "x"}]), [("one two", "x")]),
    "a unit's srclang": (
        "a.tmx", tmx_of([{"en": "a", "de": "b"}], "*all*").replace("<tu>", '<tu srclang="de">'), [("b", "a")]
    ),
}  # fmt: skip


@pytest.mark.parametrize(("name", "content", "rows"), READABLE.values(), ids=READABLE)
def test_a_file_gives_its_pairs_with_no_flag(read, caplog, name, content, rows):
    assert read(name, content) == (rows or [tuple(line.split("\t")) for line in content.splitlines()])
    assert "malformed" not in caplog.text


def test_nested_keys_do_not_depend_on_their_order(read):
    lines = ['{"de": {"text": "Katze"}, "en": {"text": "cat"}}', '{"en": {"text": "dog"}, "de": {"text": "Hund"}}']
    for order in itertools.permutations(lines):
        assert sorted(read("a.jsonl", "\n".join(order), columns="en,de")) == [("cat", "Katze"), ("dog", "Hund")]


def test_parquet(read, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    table = pytest.importorskip("pyarrow").Table.from_pylist(
        [{"id": k, "translation": {"en": a, "de": b}, "sound": b"\xff"} for k, (a, b) in enumerate(SENTENCES)]
    )
    parquet.write_table(table, tmp_path / "whole")
    assert rows_of(tmp_path / "whole") == SENTENCES
    with pytest.raises(InputError, match="not a readable Parquet file"):
        read("cut.parquet", (tmp_path / "whole").read_bytes()[:-20])


@pytest.mark.parametrize(("first", "second"), [("sr-Latn", "sr-Cyrl"), ("zh-CN", "zh-TW")])
def test_whole_language_tags_are_kept_apart(read, first, second):
    content = tmx_of([{"en": "a", first: "b"}, {"en": "c", second: "d"}])
    assert read("a.tmx", content, columns=f"en,{second}") == [("c", "d")]
    with pytest.raises(InputError, match=f"--columns en,{first.lower()}"):
        read("a.tmx", content)


def spreadsheet(rows, merged=None):
    """Unlike `workbook`, this keeps formulas and error values as such."""
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    if merged:
        book.active.merge_cells(merged)
    book.save(content)
    return content.getvalue()


def test_a_workbooks_special_cells(read, caplog):
    assert read("a.xlsx", spreadsheet([*PLURALS, ("cat", "#N/A")])) == PLURALS
    assert "1 of 61 rows hold an error value" in caplog.text
    forms = [("go", "went", "V;PST"), ("go", "goes", "V;PRS"), ("go", "gone", "V;PTCP"), ("be", "was", "V;PST")]
    assert read("a.xlsx", spreadsheet(forms, merged="A1:A3")) == forms
    for header in ([], [("source", "target")]):
        with pytest.raises(InputError, match="formula without a stored value"):
            read("a.xlsx", spreadsheet([*header, *((word, "=UPPER(A1)") for word, _ in PLURALS)]))


UNKNOWN_FORMATS = {
    "de.po": "".join(f'#: app.py:{k}\nmsgid "{a}"\nmsgstr "{b}"\n\n' for k, (a, b) in enumerate(SENTENCES)),
    "de.xlf": '<?xml version="1.0"?>\n' + "".join(f"\t<source>{a}, too</source>\n" for a, _ in SENTENCES),
    "festival.lex": "MNCL\n" + "".join(f'("{word}" nil ((({phones}) 1)))\n' for word, phones in LEXICON),
    "cedict.u8": "".join(f"{word} {word} [{phones}] /a made-up word/\n" for word, phones in LEXICON),
    "config.yaml": "".join(f"option_{word}: {word}\n" for word, _ in LEXICON),
    "pairs.sqlite": b"SQLite format 3\0\x10\0\x01\xff\0\0\0\0\0\0\n",
}


@pytest.mark.parametrize("name", UNKNOWN_FORMATS)
def test_an_unknown_format_is_refused_with_the_known_ones(read, name):
    with pytest.raises(InputError, match="TSV, CSV, .*Parquet") as refusal:
        read(name, UNKNOWN_FORMATS[name])
    assert "--" not in str(refusal.value)


QUESTIONS = {
    "a segmentation": (tsv((*row, f"{row[1]}|") for row in inflected_rows(60, 1)), inflected_rows(60, 1)),
    "spaces in names": (
        tsv([("source text", "target (it's new)", "input"), *beside(PLURALS, lambda k: SENTENCES[k % 50][0])]),
        PLURALS,
    ),
    "several languages": (tsv(beside(SENTENCES, one_of("deu", "fra"))), beside(SENTENCES, one_of("deu", "fra"))),
    "an author first": (tsv(before(SENTENCES, lambda k: PLURALS[k][0])), SENTENCES),
    "row numbers": (tsv((str(k), word) for k, (word, _) in enumerate(PLURALS)), None),
    "classes": (tsv((word, "mfn"[k % 3]) for k, (word, _) in enumerate(PLURALS)), None),
}


@pytest.mark.parametrize(("content", "rows"), QUESTIONS.values(), ids=QUESTIONS)
def test_a_doubt_is_a_question_whose_answer_can_be_pasted(read, content, rows):
    with pytest.raises(InputError) as refusal:
        read("a.tsv", content)
    (columns,) = advised_columns(refusal.value)
    assert read("a.tsv", content, columns=columns) == (rows or [tuple(x.split("\t")) for x in content.splitlines()])


def test_a_second_language_far_down_is_noticed(read):
    rows = [(f"{word}{k}x", f"{k}y{word}", "de" if k < 20 else "fr") for k in range(21) for word, _ in LEXICON]
    with pytest.raises(InputError, match="changes on line 1202.*--columns source,target,lang$"):
        read("a.csv", delimited([("source", "target", "lang"), *rows]))


def test_json_whose_rows_are_not_clear_is_refused(read):
    part = [{"en": a, "de": b} for a, b in SENTENCES]
    with pytest.raises(InputError, match="its rows cannot be found"):
        read("a.json", json.dumps({"train": part, "test": part}))
    with pytest.raises(InputError, match="a list of several texts"):
        read("a.jsonl", jsonl(["texts", "talk"], [(pair, pair[0]) for pair in SENTENCES]))


def test_translate_checks_a_table_that_has_as_many_columns_as_in_training(inflector, lexicon_model):
    assert run("translate", "-m", inflector, stdin="1\twalk\tV;PST\n2\tlamp\tN;PL").lines == ["walked", "lamps"]
    assert run("translate", "-m", lexicon_model, stdin="ц ж\ttest\nю я\tstint").lines == ["T E S T", "N A I"]


@pytest.mark.parametrize("pairs", [SENTENCES, LEXICON], ids=["sentences", "lexicon"])
@pytest.mark.parametrize("odd", [("two\nlines", "A B"), ("one", "A B\nC D")], ids=["source", "target"])
@pytest.mark.parametrize("place", [0, 30])
def test_a_quoted_line_break_in_tab_separated_text_is_named(read, pairs, odd, place):
    rows = [*pairs[:place], odd, *pairs[place:]]
    with pytest.raises(InputError, match="line break.*--pairs-quoting csv"):
        read("a.tsv", delimited(rows, "\t"))
    assert read("a.tsv", delimited(rows, "\t"), pairs_quoting="csv") == rows


def a_note(rng):
    return " ".join(rng.choices(["check", "this", "rare", "see", "above", "old", "form", "ask", "Ann"], k=4))


EXTRAS = {  # possible names, and a maker of row k's cell
    "constant": (["corpus", "source", "version"], lambda k, rng: "wiki"),
    "capitals": (["set", "target"], lambda k, rng: "TRAIN"),
    "code": (["lang", "source_lang", "src"], lambda k, rng: "eng"),
    "other code": (["target_lang", "tgt"], lambda k, rng: "DE"),
    "row number": (["id", "", "line"], lambda k, rng: str(k + 1)),
    "id": (["uid", "source_id", "reference"], lambda k, rng: f"T-{rng.randrange(10**6)}"),
    "hash": (["key", "sha"], lambda k, rng: f"{rng.getrandbits(60):x}0"),
    "category": (["topic", "input type"], lambda k, rng: rng.choice(["home", "school", "work"])),
    "note": (["notes", "remark"], lambda k, rng: a_note(rng)),
    "status": (["checked", "set"], lambda k, rng: rng.choice(["TODO", "DONE"])),
    "rare note": (["comment", "todo"], lambda k, rng: a_note(rng) * (rng.random() < 0.4)),
}


@settings(max_examples=300)
@given(
    st.sampled_from([SENTENCES, LEXICON, PLURALS, CYRILLIC, DATES, NUMBERS]),
    st.lists(st.sampled_from(list(EXTRAS)), max_size=4, unique=True),
    st.sampled_from([None, ("input text", "output text"), ("English", "German"), ("first", "second")]),
    st.integers(0, 2**32),
)
def test_other_columns_never_give_other_pairs(tmp_path_factory, pairs, extras, names, seed):
    rng = random.Random(seed)
    columns = [[name, *side] for name, side in zip(names or "ab", zip(*pairs, strict=True), strict=True)]
    for possible_names, make in map(EXTRAS.get, extras):
        column = [rng.choice(possible_names), *(make(k, rng) for k in range(len(pairs)))]
        columns.insert(rng.randint(0, len(columns)), column)
    path = write_rows(tmp_path_factory.mktemp("columns") / "a.tsv", list(zip(*columns, strict=True))[not names :])
    try:
        found = rows_of(path)
    except InputError as refusal:
        assert {"note", "rare note"} & set(extras) or pairs in (DATES, NUMBERS), refusal
        assert all(len(rows_of(path, columns=columns)) > 5 for columns in advised_columns(refusal))
        assert advised_columns(refusal)
    else:
        assert [row[:2] for row in found if row[:2] != names] == pairs


def test_training_asks_about_a_file_that_seems_reversed(tmp_path, out):
    rows = [(lemma, lemma + ending) for lemma, _ in PLURALS for ending in ("mi", "ch", "vi", "tu")]
    path = write_rows(tmp_path / "a.txt", rows)
    run("train", path, "-o", out).refused("many targets for each source", "--columns target,source")
    run("train", path, "-o", out, "--columns target,source --dry-run").ok()


def test_a_treebank_without_lemmas_is_named(read):
    with pytest.raises(InputError, match="LEMMA, is empty"):
        read("a.conllu", "1\tcats\t_\tNOUN" + "\t_" * 6 + "\n")


def test_later_files_are_read_as_the_training_file_was(tmp_path, out):
    path = write_rows(tmp_path / "a.tsv", [pair[::-1] for pair in CYRILLIC])
    own = write_rows(tmp_path / "own.tsv", [("ц", "tea")])
    run("train", path, "--columns target,source --max-updates 2 --workers 1 -o", out).ok()
    assert run("translate", "-m", out, "--dictionary", own, stdin="tea").lines == ["ц"]
    wrong_way = write_rows(tmp_path / "other.tsv", CYRILLIC)
    run("translate", "-m", out, "--dictionary", wrong_way, stdin="tea").refused("swap its columns")
    outputs = run("translate", "-m", out, "-i", path).out
    assert "--columns target,source" in run("evaluate", "--pairs", path, stdin=outputs).err
    assert "= 100.00" in run("evaluate", "--pairs", path, "--columns target,source", stdin=outputs).lines[0]


def test_translate_takes_the_column_that_the_model_can_read(lexicon_model, tmp_path):
    words = [word for word, _ in LEXICON]
    expected = run("translate", "-m", lexicon_model, stdin="\n".join(words)).lines

    def translate(header, *makers, flags=""):
        rows = [header, *([make(k) for make in makers] for k in range(len(words)))]
        return run("translate", "-m", lexicon_model, flags, "-i", save(tmp_path / "a.csv", delimited(rows)))

    def address(k):
        return f"{k} Kopfw{'ughy'[k % 4]}g, {SENTENCES[k % 50][1]}"

    assert translate(["id", "word"], str, words.__getitem__).lines == expected
    makers = str, lambda k: CYRILLIC[k][1], words.__getitem__, lambda k: f"555-{k * 37}", address
    assert translate(["id", "customer", "signup", "tel", "address"], *makers).lines == expected
    twins = ["x1", "signup", "x3"], words[::-1].__getitem__, words.__getitem__, address
    translate(*twins).refused("which is the source", "--columns")
    assert translate(*twins, flags="--columns signup").lines == expected


@needs_shared
@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("aksharantar.json", 60, ("बाला", "bala")),
        *((name, 72, ("The dog sees the house.", "Der Hund sieht das Haus.")) for name in (
            "tatoeba-codes.txt", "anki.txt", "array.json", "train.parquet", "glossary.csv"
        )),
        *((name, 60, ("BALA", "b a l a")) for name in ("htk.txt", "julius.dict")),
        ("comma-space.csv", 70, ("BALA", "b a l a")),
        ("colon-pinyin.txt", 56, ("山水", "shān shuǐ")),
    ],
)  # fmt: skip
def test_the_collected_files_are_read(name, count, first):
    rows = rows_of(SHARED / "cases" / name)
    assert (len(rows), rows[0]) == (count, first)


@needs_shared
@pytest.mark.parametrize("name", ["de.po", "de.xlf", "words.pls", "festival.out", "cedict.u8"])
def test_the_collected_files_of_other_formats_are_refused(name):
    with pytest.raises(InputError, match="^[^-]*formats that s2s reads"):
        rows_of(SHARED / "cases" / name)
