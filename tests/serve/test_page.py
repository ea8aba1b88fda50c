"""The server's page, in a real browser."""

import signal

import pytest

from tests.browsers import as_a_phone, copied, downloaded, lines_in
from tests.helpers import pronounced_rows, save_model, tiny_model, train, wait_for, write_corpus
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

    def answers(self):
        return self.texts("#answers td:nth-child(2)") if self.shown("result") else []

    def submit(self, text, done):
        box = self.browser.find_element("id", "source")
        self.browser.execute_script("arguments[0].value = arguments[1]", box, text)
        box.send_keys("\n")
        wait_for(done)


@pytest.fixture
def page(browser, server):
    return Page(browser, server)


def test_a_sentence(page, browser, server):
    page.submit("five one six", lambda: page.answers() == ["fünf eins sechs"])
    assert len(page.texts("#alternatives li")) == 5 and len(page.texts("#attention td")) == 16
    assert page.texts("th[scope=row]") == ["fünf", "eins", "sechs", "</s>"] and not page.shown("notes")

    markup = "<img/src=x/onerror=document.title=1> <b>two</b> &amp;"
    page.submit(markup, lambda: "<b>" in "".join(page.answers()))
    assert page.texts("th[scope=col]")[-3:] == ["two", "&amp;", "</s>"]
    assert browser.title == "s2s" and not page.texts("img, b")
    assert not browser.get_log("browser")  # nothing was blocked or failed to load
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert all(url.startswith(str(server.base_url)) for url in loaded)


def test_long_text_is_translated_without_a_grid_and_limits_are_told_plainly(page, browser):
    for words in (470, 1000):
        page.submit("one two " * (words // 2), page.answers)
        assert not page.texts("#attention td") and "too long to draw" in page.shown("no-attention")
    page.submit("one\n" * 1001, lambda: "at most 1000 lines" in page.shown("error"))
    page.submit("a" * 300_000, lambda: "too much text" in page.shown("error"))
    assert not page.shown("result")


def test_a_pasted_paragraph_keeps_its_lines_and_unknown_words_are_marked(page, browser):
    page.submit("one two\nsix ten\n\nnine eleven\n", page.answers)
    assert page.answers()[:3] == ["eins zwei", "sechs zehn", ""]
    assert page.texts("#answers td:first-child") == ["one two", "six ten", "", "nine eleven"]
    assert page.shown("notes").startswith("Line 4: ") and "'eleven'" in page.shown("notes")
    browser.find_element("css selector", "option[value='3']").click()
    assert page.texts("th[scope=col]") == ["nine", "eleven", "</s>"] and page.texts("th.unknown") == ["eleven"]


def test_an_empty_box_and_a_server_that_hangs(page, server):
    page.submit("one two", page.answers)
    page.submit(" ", lambda: "some text" in page.shown("status"))
    assert not page.shown("result")
    page.submit("one two", page.answers)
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
    page.submit("six ten", lambda: page.answers() == ["sechs zehn"])


def test_a_wide_grid_of_letters_on_a_phone(browser, tmp_path, out):
    word = "abcdé" * 8
    data = write_corpus(tmp_path / "data", [(word, word)], [(word, word)])
    train(data, out, "--tokenizer char --unicode-normalization nfd").ok()
    browser.set_window_size(360, 700)
    with serving(out) as server:
        page = Page(browser, server)
        page.submit(word, page.answers)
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
    as_a_phone(browser)
    with serving(inflector) as server:
        page = Page(browser, server)
        page.submit("walk", lambda: "Pick some" in page.shown("error"))
        assert page.texts("#tags button") == ["N", "PL", "PRS", "PST", "PTCP", "V"]
        page.submit("walk\tV;PRS", lambda: page.answers() == ["walking"])
        for tag in ("V", "PL", "PST", "PL"):
            browser.find_element("xpath", f"//button[.='{tag}']").click()
        assert page.texts("[aria-pressed=true]") == ["PST", "V"]
        page.submit("walk\nlamp\tN;PL\ntalk\ttalking\tV;PRS", page.answers)
        assert page.answers() == ["walked", "lamps", "talking"]
    assert browser.find_element("id", "source").size["width"] > 300
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360


def test_the_tags_follow_a_restart_with_another_model(browser, inflector, learnt):
    with serving(inflector) as server:
        page = Page(browser, server)
        wait_for(lambda: page.shown("tagging"))
        browser.find_element("id", "features").send_keys("V;PST")
        page.submit("walk", lambda: page.answers() == ["walked"])
    with serving(learnt, f"--port {server.base_url.port}"):
        page.submit("one two", lambda: page.answers() == ["eins zwei"])
        assert not page.shown("tagging")


def test_known_words_with_all_their_variants_beside_guesses(browser, lexicon_model):
    as_a_phone(browser)
    with serving(lexicon_model, "--beam-size 5") as server:
        page = Page(browser, server)
        page.submit("cent\ntest", lambda: page.answers() == ["S E N T", "T E S T\nT I S"])
    assert page.texts("#answers td:nth-child(4)") == ["guessed", "known"]
    first, second = page.texts("#answers td:nth-child(3)")
    assert first.endswith("%") and second == "100%" and lines_in(browser, "#answers .short") == 1
    assert page.texts("#alternatives small")[0] == first and "chance" in page.shown("measure")


def test_thirty_words_are_copied_and_downloaded_in_step(browser, lexicon_model, tmp_path):
    words = [word for word, _ in pronounced_rows(27, 5)]
    words[10:10] = ["1789", '=cat"', "test"]
    with serving(lexicon_model) as server:
        page = Page(browser, server)
        page.submit("\n".join(words), page.answers)
        text = copied(browser)
    rows = [line.split("\t") for line in text.splitlines()]
    assert len(rows) == 31 and rows[0] == ["Input", "Answer", "Chance", "From"] and rows[11] == ["1789", "", "", ""]
    assert rows[12][0] == '" =cat"""' and rows[13] == ["test", "T E S T / T I S", "100%", "known"]
    assert [row[0] for row in rows[14:]] == words[13:] and downloaded(browser, tmp_path) == text


def test_many_tags_can_all_be_reached_and_cleared(browser, tmp_path):
    as_a_phone(browser)
    with serving(save_model(tiny_model(tags=[f"Case{k}=Some" for k in range(35)]), tmp_path / "model")) as server:
        page = Page(browser, server)
        wait_for(lambda: len(page.texts("#tags button")) == 35)
    assert browser.execute_script(
        "const box = document.getElementById('tags'); return box.scrollHeight <= box.clientHeight"
    )
    for button in browser.find_elements("css selector", "#tags button")[::17]:
        button.click()
    assert len(page.texts("[aria-pressed=true]")) == 3
    browser.find_element("id", "clear").click()
    assert not page.texts("[aria-pressed=true]") and not browser.find_element("id", "features").get_property("value")


def test_an_answer_is_marked_as_old_when_the_tags_or_the_text_change(browser, inflector):
    with serving(inflector) as server:
        page = Page(browser, server)
        wait_for(lambda: page.shown("tagging"))
        browser.find_element("id", "features").send_keys("V PST")
        page.submit("walk", lambda: page.answers() == ["walked"])
        assert not page.shown("old")
        for tag in ("PST", "PRS"):
            browser.find_element("xpath", f"//button[.='{tag}']").click()
        assert "earlier" in page.shown("old")
        page.submit("walk", lambda: page.answers() == ["walking"])
        assert not page.shown("old")
        browser.find_element("id", "source").send_keys("s")
        assert "earlier" in page.shown("old")
