"""The server's page, in a real browser."""

import signal

import pytest

from tests.helpers import train, wait_for, write_corpus
from tests.serve.server import serving


class Page:
    def __init__(self, browser, server):
        self.browser = browser
        browser.get(str(server.base_url))

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        return self.browser.execute_script(script, selector)

    def shown(self, name):
        """What a user sees of an element."""
        return self.browser.find_element("id", name).text

    def submit(self, text, done):
        box = self.browser.find_element("id", "source")
        self.browser.execute_script("arguments[0].value = arguments[1]", box, text)
        box.send_keys("\n")
        wait_for(done)


@pytest.fixture
def page(browser, server):
    return Page(browser, server)


def test_a_sentence(page, browser, server):
    page.submit("five one six", lambda: page.shown("translation") == "fünf eins sechs")
    assert len(page.texts("#alternatives li")) == 5 and len(page.texts("#attention td")) == 16
    assert page.texts("th[scope=row]") == ["fünf", "eins", "sechs", "</s>"] and not page.shown("notes")

    markup = "<img/src=x/onerror=document.title=1> <b>two</b> &amp;"
    page.submit(markup, lambda: "<b>" in page.shown("translation"))
    assert page.texts("th[scope=col]")[-3:] == ["two", "&amp;", "</s>"]
    assert browser.title == "s2s" and not page.texts("img, b")
    assert not browser.get_log("browser")  # nothing was blocked or failed to load
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert all(url.startswith(str(server.base_url)) for url in loaded)


def test_long_text_is_translated_without_a_grid_and_limits_are_told_plainly(page, browser):
    for words in (470, 1000):
        page.submit("one two " * (words // 2), lambda: page.shown("translation"))
        assert not page.texts("#attention td") and "too long to draw" in page.shown("no-attention")
    page.submit("one\n" * 1001, lambda: "at most 1000 lines" in page.shown("error"))
    page.submit("a" * 300_000, lambda: "too much text" in page.shown("error"))
    assert not page.shown("result")


def test_a_pasted_paragraph_keeps_its_lines_and_unknown_words_are_marked(page, browser):
    page.submit("one two\nsix ten\n\nnine eleven\n", lambda: page.shown("translation"))
    assert page.texts("#translation li")[:3] == ["eins zwei", "sechs zehn", ""]
    assert browser.find_element("id", "translation").value_of_css_property("list-style-type") == "decimal"
    assert page.shown("notes").startswith("Line 4: ") and "'eleven'" in page.shown("notes")
    browser.find_element("css selector", "option[value='3']").click()
    assert page.texts("th[scope=col]") == ["nine", "eleven", "</s>"] and page.texts("th.unknown") == ["eleven"]


def test_an_empty_box_and_a_server_that_hangs(page, server):
    page.submit("one two", lambda: page.shown("translation"))
    page.submit(" ", lambda: "some text" in page.shown("status"))
    assert not page.shown("result")
    page.submit("one two", lambda: page.shown("translation"))
    server.process.send_signal(signal.SIGSTOP)
    try:
        page.browser.execute_script("""
            const sign = document.getElementById("status");
            const note = () => (window.wasBusy ||= sign.textContent.startsWith("Translating"));
            new MutationObserver(note).observe(sign, { childList: true });
        """)
        page.submit("six ten", lambda: "does not answer" in page.shown("error"))
        assert page.browser.execute_script("return wasBusy") and not page.shown("result") and not page.shown("status")
    finally:
        server.process.send_signal(signal.SIGCONT)
    page.submit("six ten", lambda: page.shown("translation") == "sechs zehn")


def test_a_wide_grid_of_letters_on_a_phone(browser, tmp_path, out):
    word = "abcdé" * 8
    data = write_corpus(tmp_path / "data", [(word, word)], [(word, word)])
    train(data, out, "--tokenizer char --unicode-normalization nfd").ok()
    browser.set_window_size(360, 700)
    with serving(out) as server:
        page = Page(browser, server)
        page.submit(word, lambda: page.shown("translation"))
    assert "\u25cc\u0301" in page.texts("th[scope=col]")
    script = """
        const box = document.querySelector(".scroll");
        box.scrollLeft = 400;
        const label = document.querySelector("th[scope=row]").getBoundingClientRect();
        const mode = getComputedStyle(document.querySelector("th[scope=col] span")).writingMode;
        return [box.scrollLeft, label.left - box.getBoundingClientRect().left, mode];
    """
    assert browser.execute_script(script) == [400, 0, "horizontal-tb"]


def test_tags_are_picked_from_the_models_own_on_a_phone(browser, inflector):
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    )
    with serving(inflector) as server:
        page = Page(browser, server)
        page.submit("walk", lambda: "Pick some" in page.shown("error"))
        assert page.texts("#tags button") == ["N", "PL", "PRS", "PST", "PTCP", "V"]
        page.submit("walk\tV;PRS", lambda: page.shown("translation") == "walking")
        for tag in ("V", "PL", "PST", "PL"):
            browser.find_element("xpath", f"//button[.='{tag}']").click()
        assert page.texts("[aria-pressed=true]") == ["PST", "V"]
        page.submit("walk\nlamp\tN;PL\ntalk\ttalking\tV;PRS", lambda: page.shown("translation"))
        assert page.texts("#translation li") == ["walked", "lamps", "talking"]
    assert browser.find_element("id", "source").size["width"] > 300
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360


def test_the_tags_follow_a_restart_with_another_model(browser, inflector, learnt):
    with serving(inflector) as server:
        page = Page(browser, server)
        wait_for(lambda: page.shown("tagging"))
        browser.find_element("id", "features").send_keys("V;PST")
        page.submit("walk", lambda: page.shown("translation") == "walked")
    with serving(learnt, f"--port {server.base_url.port}"):
        page.submit("one two", lambda: page.shown("translation") == "eins zwei")
        assert not page.shown("tagging")


def test_an_ensembles_probabilities(browser, lexicon_model):
    with serving(lexicon_model) as server:
        page = Page(browser, server)
        page.submit("cent\nstint", lambda: page.texts("#translation li") == ["S E N T", "N A I"])
        first, second = (item.get_attribute("data-chance") for item in browser.find_elements("css selector", "li")[:2])
        assert first.endswith("%") and second == "100%, from the training rows"
        assert page.texts("#alternatives small")[0] == first and "chance" in page.shown("measure")
