"""The web example, in a real browser."""

import functools
import http.server
import json
import random
import shutil
import threading

import onnx
import pytest
import yaml

import s2s
from s2s.export.runtime import OnnxTranslator
from tests.browsers import as_a_phone, copied, downloaded, lines_in
from tests.helpers import ROOT, pronounced_rows, run, wait_for, write_lines, write_rows
from tests.inference.test_words import WORDS, pronouncer

EXAMPLE = ROOT / "examples/web"

pytestmark = pytest.mark.skipif(not (EXAMPLE / "node_modules").is_dir(), reason="needs `npm install` in examples/web")


@pytest.fixture
def site(tmp_path):
    """A copy of the example without a model, and its address."""
    folder = shutil.copytree(EXAMPLE, tmp_path / "site", ignore=shutil.ignore_patterns("node_modules", "*.onnx"))
    (folder / "node_modules").symlink_to(EXAMPLE / "node_modules")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def table(browser):
    """Returns each row's word, phones, chance, origin and warning."""
    script = """
        return [...document.querySelectorAll("tbody tr")].map((row) => [
            ...[...row.cells].map((cell) => cell.firstChild?.textContent ?? ""),
            row.querySelector("small")?.textContent ?? "",
        ]);
    """
    return browser.execute_script(script)


def status(browser):
    return browser.find_element("id", "status").text


def export(model, folder):
    run("export", "-m", model, "-o", folder / "model.onnx").ok()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return pronouncer(tmp_path_factory.mktemp("pronouncer"), WORDS)


def test_a_long_paste_is_pronounced_to_its_end(site, browser, model):
    folder, address = site
    export(model, folder)
    browser.get(address)
    box = browser.find_element("id", "words")
    wait_for(box.is_enabled)

    words = ["chat", "ma\xaddame", "tqen", "<b>", "1789", *["monnaie"] * 70, "absent"]
    box.click()
    browser.execute_cdp_cmd("Input.insertText", {"text": " ".join(words)})
    wait_for(lambda: [row[0] for row in table(browser)] == words)
    _, phones, _, _, warnings = zip(*table(browser), strict=True)
    assert list(phones) == [result.text for result in s2s.Translator(model).translate(words)]
    assert warnings[:2] == ("", "") and "without q" in warnings[2] and "no word" in warnings[4]
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert all(url.startswith(address) for url in loaded)


PIECES = [
    *"acemtCMTÉéèœßİıΣ1.-'’«😀\xad\u200b\ufe0f\u0301\u2581ｃ½ \xa0",
    "chat",
    "MADAME",
    "Marie",
    "don't",
    "ami" * 40,
]
PRONOUNCE = """
    const [lines, done] = arguments;
    import("./pronouncer.js").then(async ({ Pronouncer }) => {
        const pronouncer = await Pronouncer.load("model.onnx");
        const found = [];
        for (const line of lines) found.push((await pronouncer.pronounce(line)).phones);
        done(found);
    }).catch((error) => done(String(error)));
"""


@pytest.mark.parametrize(
    ("words", "with_profile"),
    [(WORDS, True), (WORDS, False), (["CAT", "DON'T", "A-Z"], True), (["Ada Mae", "Işık", "Çam", "Mete"], True)],
    ids=["small", "without a profile", "capitals", "names"],
)
def test_s2s_the_runtime_and_the_page_give_the_same(site, browser, tmp_path, words, with_profile):
    folder, address = site
    model = pronouncer(tmp_path / "data", words)
    export(model, folder)
    if not with_profile:
        drop_profile(model, folder / "model.onnx")
    rng = random.Random(0)
    lines = ["".join(rng.choices(PIECES, k=rng.randint(1, 6))) for _ in range(200)]
    browser.get(address)
    wait_for(browser.find_element("id", "words").is_enabled)
    expected = [result.text for result in s2s.Translator(model).translate(lines)]
    assert [output.text for output in OnnxTranslator(folder / "model.onnx").translate(lines)] == expected
    found = browser.execute_async_script(PRONOUNCE, lines)
    assert dict(zip(lines, found, strict=True)) == dict(zip(lines, expected, strict=True))


def test_an_ensemble_with_its_known_words(site, browser, lexicon_model, tmp_path):
    folder, address = site
    dictionary = write_rows(tmp_path / "own.tsv", [("Qat", "K A T"), ("ice tea", "A I S T I"), ("nest", "N I")])
    run("export", "-m", lexicon_model, "-o", folder / "model.onnx", "--dictionary", dictionary).ok()
    rng, pieces = random.Random(0), [*"acistSq.-  ", "stint", "TEST", "Qat", "ice tea", "nest"]
    lines = ["".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(150)]
    expected = s2s.Translator(lexicon_model).translate(lines, dictionary=dictionary)
    assert {result.answered_by for result in expected} == {"model", "table", "dictionary"}
    browser.get(address)
    box = browser.find_element("id", "words")
    wait_for(box.is_enabled)
    found = browser.execute_async_script(PRONOUNCE.replace(").phones", ")"), lines)
    assert [own["phones"] for own in found] == [result.text for result in expected]
    assert [own["probability"] for own in found] == [
        r.probability and pytest.approx(r.probability, abs=1e-3) for r in expected
    ]
    assert [own["isKnown"] for own in found] == [result.answered_by != "model" for result in expected]
    assert [own["variants"] for own in found] == [list(result.variants) or [result.text] for result in expected]


def test_a_table_of_known_and_guessed_words_on_a_phone(site, browser, lexicon_model, tmp_path):
    folder, address = site
    export(lexicon_model, folder)
    as_a_phone(browser)
    browser.get(address)
    box = browser.find_element("id", "words")
    wait_for(box.is_enabled)
    box.send_keys("Test, 1789 cent wonderful internationalisation")
    wait_for(lambda: len(table(browser)) == 5)
    rows = table(browser)
    assert rows[0][:4] == ["Test,", "T E S T\nT I S", "100%", "known"] and rows[2][3] == "guessed"
    assert lines_in(browser, "td:nth-child(n + 3)") == 1
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    text = copied(browser)
    assert text.splitlines()[:3] == ["Word\tPhones\tChance\tFrom", "Test,\tT E S T / T I S\t100%\tknown", "1789\t\t\t"]
    assert text.count("\n") == 6 and downloaded(browser, tmp_path) == text


def drop_profile(model, path):
    config = yaml.safe_load((model / "config.yaml").read_bytes())
    del config["profile"]
    (model / "config.yaml").write_text(yaml.safe_dump(config))
    proto = onnx.load(path)
    stored = {entry.key: entry.value for entry in proto.metadata_props}
    fields = json.loads(stored["s2s.model"])
    del fields["profile"]
    onnx.helper.set_model_props(proto, stored | {"s2s.model": json.dumps(fields)})
    onnx.save(proto, path)


def test_it_says_what_is_missing_or_damaged(site, browser, model):
    folder, address = site
    browser.execute_cdp_cmd("Network.enable", {})
    browser.execute_cdp_cmd("Network.setCacheDisabled", {"cacheDisabled": True})
    assert "npm" not in (folder / "index.html").read_text(encoding="utf-8")
    browser.get(address)
    wait_for(lambda: "no model.onnx" in status(browser))
    export(model, folder)
    for pattern, named in (("*.onnx", "model.onnx could not be fetched"), ("*threaded.wasm", "threaded.wasm")):
        browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": [pattern]})
        browser.get(address)
        wait_for(lambda: named in status(browser), seconds=20)  # noqa: B023
        assert "export" not in status(browser)
    browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": []})
    content = (folder / "model.onnx").read_bytes()
    for damaged in (content[:1000], b"<html>", content.replace(b"Gather", b"Gothar")):
        (folder / "model.onnx").write_bytes(damaged)
        browser.get(address)
        wait_for(lambda: "model.onnx is damaged" in status(browser))
    (folder / "node_modules").unlink()
    browser.get(address)
    wait_for(lambda: "npm install" in status(browser))
    browser.get((folder / "index.html").as_uri())
    wait_for(lambda: "over HTTP" in status(browser))


def test_a_model_of_labels(site, browser, tmp_path, out):
    folder, address = site
    rows = [(word.upper(), phones.replace("K", "K S").replace(" E", "")) for word, phones in pronounced_rows(80, 0)]
    flags = "--labeller-num-hidden 16 --learning-rate-decay-length 150 --workers 1"
    config = write_lines(tmp_path / "a.yaml", ["preset: auto", "members: [{family: ngram}, {family: labeller}]"])
    schedule = "--learning-rate-scheduler-type linear --initial-learning-rate 0.02"
    run("train", write_rows(tmp_path / "rows.tsv", rows), "-o", out, "--config", config, flags, schedule).ok()
    run("export", "-m", out, "-o", folder / "model.onnx").ok()
    lines = [word for word, _ in pronounced_rows(30, 1)]
    browser.get(address)
    wait_for(browser.find_element("id", "words").is_enabled)
    expected = [result.text for result in s2s.Translator(out).translate(lines)]
    assert browser.execute_async_script(PRONOUNCE, lines) == expected
