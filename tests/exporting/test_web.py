"""The web example, in a real browser."""

import functools
import http.server
import shutil
import threading

import pytest

import s2s
from tests.helpers import NUMBERS, ROOT, run, train, wait_for, write_corpus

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
    return browser.execute_script(
        "return [...document.querySelectorAll('tr')].map((row) => [...row.cells].map((cell) => cell.textContent))"
    )


def test_it_pronounces_as_s2s_does(site, browser, tmp_path, out):
    folder, address = site
    browser.get(address)
    wait_for(lambda: "no model.onnx" in browser.find_element("id", "status").text)

    pairs = [(word, " ".join(other.upper())) for word, other in NUMBERS.items()]
    flags = "--tokenizer char:word --layer-normalization --max-updates 150 --rnn-num-hidden 32 --max-seq-len 20"
    train(write_corpus(tmp_path / "data", pairs, pairs), out, flags).ok()
    run("export", "-m", out, "-o", folder / "model.onnx", "--int8").ok()
    browser.get(address)
    box = browser.find_element("id", "words")
    wait_for(box.is_enabled)

    words = ["five", "Seven", "tqen", "<b>"]
    box.send_keys(" ".join([*words, "x" * 30]))
    wait_for(lambda: [row[0] for row in table(browser)] == [*words, "x" * 30])
    _, phones, warnings = zip(*table(browser), strict=True)
    assert phones[0] == "F Ü N F" and list(phones[:2]) == [r.text for r in s2s.Translator(out).translate(words[:2])]
    assert warnings[:2] == ("", "") and "lacks q" in warnings[2] and "at most" in warnings[4]
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert all(url.startswith(address) for url in loaded)
