import asyncio
import contextlib
import functools
import http.client
import json
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import s2s
from s2s.config.common import DeviceConfig
from s2s.config.search import SearchConfig
from s2s.data.vocab import EOS
from s2s.errors import InputError
from s2s.inference.loading import load_ensemble
from s2s.inference.results import Request
from s2s.inference.translation import TranslationPipeline
from s2s.serve.batcher import Batcher
from tests.helpers import ROOT, run, save_model, tiny_model, toy_pairs, wait_for
from tests.serve.server import serving

pytest.importorskip("fastapi", reason="needs the serve extra")


def ask(server, **body):
    from s2s.serve.schemas import TranslateResponse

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
        (b'{"text": "a", "nbest_size": 33}', 422),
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

    def watched(self, requests, numbers, poll):
        sizes.append(len(requests))
        assert threading.current_thread() is not threading.main_thread()
        if any(request.text == "bad" for request in requests):
            raise InputError("bad")
        return translate(self, requests, numbers)

    async def scenario(texts):
        ensemble = load_ensemble([learnt], (), DeviceConfig())
        batcher = Batcher(ensemble, functools.partial(TranslationPipeline, ensemble), 10)
        jobs = [batcher.submit([Request(text)], SearchConfig.build({}), False) for text in texts]
        answers = asyncio.gather(*jobs, return_exceptions=True)
        worker = asyncio.create_task(batcher.run())
        try:
            return [str(answer) if isinstance(answer, Exception) else answer[0].text for answer in await answers]
        finally:
            worker.cancel()

    monkeypatch.setattr(TranslationPipeline, "translate", watched)
    assert asyncio.run(scenario(["one two", "six ten"] * 2)) == ["eins zwei", "sechs zehn"] * 2 and sizes == expected
    assert asyncio.run(scenario(["one two", "bad"])) == ["eins zwei", "bad"]


def test_unknown_tokens_and_line_breaks(server):
    clean, odd = ask(server, text=["one two", "One eleven"])
    assert (clean.unknown_tokens, clean.warnings) == ([], [])
    assert odd.unknown_tokens == ["eleven"] and odd.source_tokens[0] == "one" and len(odd.warnings) == 1
    assert "line break" in server.post("/translate", json={"text": "one\ntwo"}).json()["detail"]


@pytest.mark.parametrize(
    "fields",
    [
        {"top_p": 2},
        {"nbest_size": 33},
        {"softmax_temperature": 0},
        {"length_penalty_alpha": 11},
        {"seed": 2**63},
        {"strip_unknown_words": True, "replace_unknown": True},
        {"constraints": ["a"] * 101},
        {"constraints": ["a" * 2001]},
        {"avoid": ["a" * 2001]},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_errors_name_the_json_field(server, fields):
    response = server.post("/translate", json={"text": "one", **fields})
    assert response.status_code == 422 and response.json()["detail"].startswith(next(iter(fields)))
    assert "--" not in response.json()["detail"]


def test_the_description_has_every_range(server):
    description = server.get("/openapi.json").json()
    body = description["paths"]["/translate"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    for schema in (body, *description["components"]["schemas"].values()):
        assert all("description" in field for field in schema["properties"].values())
    kinds = {name: field["anyOf"][0] for name, field in body["properties"].items() if "anyOf" in field}
    for kind in (kind for kind in kinds.values() if kind["type"] in ("integer", "number")):
        assert "maximum" in kind and {"minimum", "exclusiveMinimum"} & kind.keys()
    assert (kinds["top_p"]["maximum"], kinds["beam_size"]["maximum"], kinds["nbest_size"]["maximum"]) == (1, 32, 32)


@pytest.fixture
def endless(tmp_path):
    """A server whose outputs end only under a high temperature, so a request can last as long as a test needs."""
    model = tiny_model()
    model.network.output.bias.data[EOS] = -1000
    with serving(save_model(model, tmp_path / "m"), "--max-output-length 1000000 --threads 2") as client:
        yield client


def occupy(server):
    """Returns the connection of a heavy request that is being translated."""
    connection = http.client.HTTPConnection("127.0.0.1", server.base_url.port)
    body = {"text": ["a b c d e f g"] * 100, "beam_size": 32, "top_p": 0.9}
    connection.request("POST", "/translate", json.dumps(body))
    wait_for(lambda: server.get("/health").json()["working"] == 1)
    return connection


def test_a_heavy_request_holds_up_no_light_one_and_is_dropped_when_its_client_leaves(endless):
    connection = occupy(endless)
    assert ask(endless, text="a", softmax_temperature=1e6, sample=0, beam_size=1, seed=1)[0].finished
    assert endless.get("/health").json()["working"] == 1
    connection.close()
    wait_for(lambda: endless.get("/health").json()["working"] == 0)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_it_shuts_down_beside_endless_work_and_a_half_sent_body(endless, number):
    with socket.create_connection(("127.0.0.1", endless.base_url.port)) as half:
        half.sendall(b"POST /translate HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{")
        with contextlib.closing(occupy(endless)) as connection:
            endless.process.send_signal(number)
            assert connection.getresponse().status == 503
            assert endless.process.wait(120) in (-number, 128 + number)


def test_a_port_in_use(learnt):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run("serve", "-m", learnt, f"--port {taken.getsockname()[1]}").refused("--port")


def test_features(inflector, server):
    assert "trained without" in server.post("/translate", json={"text": "one", "features": "V"}).json()["detail"]
    with serving(inflector) as client:
        for body in (
            {"text": ["walk", "lamp"], "features": "V;PST"},
            {"text": ["walk", "lamp"], "features": ["V;PST", "PST;V"]},
            {"text": ["walk\tV;PST", "lamp\t\tV;PST"]},
        ):
            assert [result.text for result in ask(client, **body)] == ["walked", "lamped"]
        (result,) = ask(client, text="walk", features=["V", "PST", "X"])
        assert result.text == "walked" and "'X'" in result.warnings[0]
        for body in ({"text": "walk"}, {"text": ["walk"], "features": ["V", "PST"]}):
            response = client.post("/translate", json=body)
            assert response.status_code == 422 and "features" in response.json()["detail"]


def test_the_dictionary_is_read_once(learnt, tmp_path):
    path = tmp_path / "own.tsv"
    path.write_text("one\tuno\n")
    with serving(learnt, f"--dictionary {path}") as server:
        path.unlink()
        assert [ask(server, text="one", beam_size=size)[0].text for size in (2, 3)] == ["uno", "uno"]
