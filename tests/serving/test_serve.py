import asyncio
import contextlib
import json
import os
import re
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import s2s
from s2s.config.common import DeviceConfig
from s2s.config.search import SearchConfig
from s2s.errors import InputError
from s2s.inference.loading import load_ensemble
from s2s.inference.results import Request
from s2s.inference.translation import TranslationPipeline
from s2s.serving.batcher import Batcher
from tests.helpers import ROOT, finish, run, start, toy_pairs

httpx = pytest.importorskip("httpx", reason="needs httpx")
pytest.importorskip("fastapi", reason="needs the serve extra")


@contextlib.contextmanager
def serving(model, flags=""):
    process = start("serve", "-m", model, "--port 0", flags)
    try:
        url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line.decode())))
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
            yield client
    finally:
        process.terminate()
        assert "Traceback" not in finish(process).err


@pytest.fixture(scope="module")
def server(learnt):
    with serving(learnt, "--max-body-size 20000 --threads 2") as client:
        yield client


def ask(server, **body):
    from s2s.serving.schemas import TranslateResponse

    response = server.post("/translate", json=body)
    assert response.status_code == 200, response.text
    return TranslateResponse.model_validate(response.json()).translations


def test_it_is_on_loopback_and_describes_itself(server):
    assert server.base_url.host == "127.0.0.1" and server.get("/health").json()["status"] == "ok"
    operation = server.get("/openapi.json").json()["paths"]["/translate"]["post"]
    assert set(operation["responses"]) == {"200", "413", "422", "503"}
    assert "beam_size" in operation["requestBody"]["content"]["application/json"]["schema"]["properties"]


def test_the_example_in_the_docs(server):
    body = re.findall(r"-d '(.+?)'", (ROOT / "docs/server.md").read_text(), re.DOTALL)[0]
    assert len(ask(server, **json.loads(body))[0].alternatives) == json.loads(body)["nbest_size"]


def test_concurrent_requests_each_get_their_own_answer(server, learnt):
    choices = [
        {},
        {"beam_size": 1},
        {"nbest_size": 3, "attention": True},
        {"sample": 0, "seed": 3, "softmax_temperature": 3.0},
    ]
    bodies = [{"text": [source, "", "two"], **choices[k % 4]} for k, (source, _) in enumerate(toy_pairs(48, 5))]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda body: ask(server, **body), bodies))
    translator = s2s.Translator(learnt)
    for body, answer in zip(bodies, answers, strict=True):
        expected = translator.translate(body.pop("text"), **body)
        assert [[a.text for a in r.alternatives] for r in answer] == [
            [a.text for a in r.alternatives] for r in expected
        ]
        assert answer[0].score == pytest.approx(expected[0].score, abs=1e-4) and answer[1].score is None
        assert (answer[0].attention is not None) == ("attention" in body)


def test_constraints(server):
    (result,) = ask(server, text="one two", constraints=["zehn"], avoid=["eins"])
    assert "zehn" in result.tokens and "eins" not in result.tokens
    assert "elf" in ask(server, text="one", constraints=["elf"])[0].error


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"text": "%s"}' % (b"a" * 20000), 413),
        (b'{"text": "a", "beam_size": 33}', 422),
        (b'{"text": "a", "beam_size": 0}', 422),
        (b'{"text": "a", "beam_size": 2, "nbest_size": 3}', 422),
        (b'{"text": "a", "top_p": 1e999}', 422),
        (b'{"text": "a", "avoid_list": "x"}', 422),
        (b'{"text": "\\ud800"}', 422),
        (b'{"text": "a", "\\ud800": 1}', 422),
        (b'{"text": [%s"a"]}' % (b'"a",' * 1000), 422),
        (b'{"text": "%s", "attention": true}' % (b"a" * 2001), 422),
        (b'{"text": 1}', 422),
        (b"[]", 422),
        (b"[" * 10000, 422),
        (b"\xff", 422),
        (b"", 422),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_limits_and_bad_bodies(server, body, status):
    for content in (body, iter([body[:10], body[10:]])):  # with a stated length, and in chunks
        response = server.post("/translate", content=content)
        assert response.status_code == status and isinstance(response.json()["detail"], str)
    assert ask(server, text="one two")[0].text == "eins zwei"


def test_a_full_queue_is_answered_with_503(learnt):
    body = {"text": ["one two three four five"] * 300, "beam_size": 20}
    with serving(learnt, "--max-queue 1") as client, ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: client.post("/translate", json=body), range(8)))
        assert {response.status_code for response in responses} == {200, 503}
        assert ask(client, text="one")


@pytest.mark.parametrize(("threads", "expected"), [(1, [4]), (2, [2, 2])])
def test_waiting_requests_share_batches_but_not_a_failure(learnt, monkeypatch, threads, expected):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    sizes, translate = [], TranslationPipeline.translate

    def watched(self, requests, numbers):
        sizes.append(len(requests))
        assert threading.current_thread() is not threading.main_thread()
        if any(request.text == "bad" for request in requests):
            raise InputError("bad")
        return translate(self, requests, numbers)

    async def scenario(texts):
        batcher = Batcher(load_ensemble([learnt], (), DeviceConfig()), 10)
        jobs = [batcher.translate([Request(text)], SearchConfig.build({}), False) for text in texts]
        answers = asyncio.gather(*jobs, return_exceptions=True)
        worker = asyncio.create_task(batcher.run())
        try:
            return [str(answer) if isinstance(answer, Exception) else answer[0].text for answer in await answers]
        finally:
            worker.cancel()

    monkeypatch.setattr(TranslationPipeline, "translate", watched)
    assert asyncio.run(scenario(["one two", "six ten"] * 2)) == ["eins zwei", "sechs zehn"] * 2 and sizes == expected
    assert asyncio.run(scenario(["one two", "bad"])) == ["eins zwei", "bad"]


def test_a_port_in_use(learnt):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run("serve", "-m", learnt, f"--port {taken.getsockname()[1]}").refused("--port")


@pytest.fixture
def browser(tmp_path):
    webdriver = pytest.importorskip("selenium.webdriver", reason="needs selenium")
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = "gpu quic background-networking component-update sync dev-shm-usage"
    for argument in ("--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet.split())):
        options.add_argument(argument)
    options.add_argument(f"--user-data-dir={tmp_path}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_the_page_in_a_browser(server, browser):
    from selenium.webdriver.support.ui import WebDriverWait

    def texts(selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        return browser.execute_script(script, selector)

    def submit(text, done):
        box = browser.find_element("id", "source")
        browser.execute_script("arguments[0].value = arguments[1]", box, text)
        box.send_keys("\n")
        WebDriverWait(browser, 60).until(lambda _: done())

    browser.get(str(server.base_url))
    submit("five one six", lambda: browser.find_element("id", "translation").text == "fünf eins sechs")
    assert len(texts("#alternatives li")) == 5 and len(texts("#attention td")) == 16
    assert texts("th[scope=row]") == ["fünf", "eins", "sechs", "</s>"]

    markup = "<img/src=x/onerror=document.title=1> <b>two</b> &amp;"
    submit(markup, lambda: texts("th[scope=col]") == [*markup.split(), "</s>"])
    assert browser.title == "s2s" and not texts("img, b")
    assert not browser.get_log("browser")  # nothing was blocked or failed to load
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert all(url.startswith(str(server.base_url)) for url in loaded)

    submit("a" * 3000, lambda: "limit" in browser.find_element("id", "error").text)
    assert not browser.find_element("id", "result").is_displayed()
