"""The server's HTTP routes."""

import asyncio
import base64
import contextlib
import dataclasses
import hashlib
import re
import secrets
from collections.abc import AsyncIterator
from importlib import resources
from typing import Any

import fastapi
import pydantic
from fastapi import HTTPException
from fastapi.responses import HTMLResponse, Response
from starlette.requests import ClientDisconnect

from s2s import __version__
from s2s.config.commands import ServeConfig
from s2s.config.documents import parse_json
from s2s.config.options import flag, require
from s2s.config.search import SearchConfig
from s2s.data.codec import Codec
from s2s.errors import InputError, S2SError
from s2s.inference.allowed_list import allowed_outputs_for
from s2s.inference.formats import to_json
from s2s.inference.inputs import MAX_CONSTRAINT_CHARS, features_by_line, fields_of, from_fields
from s2s.inference.results import Hypothesis, Request, Translation
from s2s.inference.translation import TranslationPipeline, known_words_for
from s2s.model.ensemble import Ensemble
from s2s.serve import schemas
from s2s.serve.batcher import Answer, Batcher, QueueFull
from s2s.serve.schemas import MAX_ATTENTION_CHARS, MAX_LINES, MAX_PHRASE_CHARS
from s2s.text.known import KnownWords

_WATCH_AFTER = 0.1  # seconds before watching for a disconnect; most requests are answered sooner


def _error_responses(config: ServeConfig) -> dict[int | str, dict[str, Any]]:
    meanings = {
        413: f"The body is larger than {config.max_body_size} bytes.",
        422: "The body is not valid, or is past a limit.",
        503: f"{config.max_queue} requests are waiting already, or the server is shutting down; try again later.",
    }
    return {status: {"model": schemas.Problem, "description": meaning} for status, meaning in meanings.items()}


def _with_field_names(message: str) -> str:
    """Replaces flags by request field names in an error message, since the checks are the command line's."""
    for name in schemas.TranslateRequest.model_fields:
        message = re.sub(rf"{flag(name)}(?![\w-])", name, message)
    return message


def _json(content: dict[str, Any], status: int = 200) -> Response:
    return Response(to_json(content), status, media_type="application/json")


async def _read_body(request: fastapi.Request, limit: int) -> schemas.TranslateRequest:
    """Reads and validates the body by hand, since FastAPI would take in any size or depth before checking it."""
    body = bytearray()
    with contextlib.suppress(ClientDisconnect):
        async for part in request.stream():
            body += part
            if max(len(body), int(request.headers.get("content-length", 0))) > limit:
                raise HTTPException(413, f"the body is larger than the limit of {limit} bytes; send less at a time")
    try:
        return schemas.TranslateRequest.model_validate(parse_json(body.decode("utf-8-sig"), "the body"))
    except UnicodeDecodeError:
        raise InputError("the body is not valid UTF-8", "send JSON in UTF-8") from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{next(iter(first['loc']), 'the body')}: {first['msg']}", "see /openapi.json") from None


def _search(body: schemas.TranslateRequest, config: ServeConfig) -> SearchConfig:
    given = body.model_dump(exclude={"text", "features", "constraints", "avoid", "attention"}, exclude_none=True)
    for name in ("beam_size", "nbest_size"):
        problem = f"{name}: the limit is {config.max_beam_size}"
        require(given.get(name, 1) <= config.max_beam_size, problem, "ask for less")
    if not (given or config.search.sampling):
        return config.search
    values = config.search.values() | given
    if values["seed"] is None and (values["sample"] is not None or values["top_p"]):
        values["seed"] = secrets.randbits(62)  # or equal requests would always get the same samples
    return SearchConfig.build(values)


def _requests(body: schemas.TranslateRequest, codec: Codec) -> list[Request]:
    lines = [body.text] if isinstance(body.text, str) else body.text
    require(len(lines) <= MAX_LINES, f"text: the limit is {MAX_LINES} lines", "send fewer at a time")
    require(
        not body.attention or sum(map(len, lines)) <= MAX_ATTENTION_CHARS,
        f"text: with attention the limit is {MAX_ATTENTION_CHARS} characters",
        "send less at a time",
    )
    require(
        len(body.avoid) + sum(map(len, body.avoid)) <= MAX_PHRASE_CHARS,
        f"avoid: the limit is {MAX_PHRASE_CHARS} characters",
        "send fewer phrases",
    )
    require(
        sum(map(len, body.constraints)) <= MAX_CONSTRAINT_CHARS,
        f"constraints: the limit is {MAX_CONSTRAINT_CHARS} characters",
        "send fewer phrases",
    )
    requests = []
    features = [body.features] if isinstance(body.text, str) else features_by_line(body.features, len(lines))
    for number, (line, tags) in enumerate(zip(lines, features, strict=True), 1):
        place = f"text, line {number}"
        fields = fields_of(line, tags, codec, place) | {"constraints": body.constraints, "avoid": body.avoid}
        requests.append(from_fields(fields, codec, place))
    return requests


async def _while_connected(answer: Answer, request: fastapi.Request) -> list[Translation]:
    """Waits for the answer, and cancels it if the client disconnects."""
    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        answer.cancel()

    timer = asyncio.get_running_loop().call_later(_WATCH_AFTER, lambda: watchers.append(asyncio.create_task(watch())))
    try:
        return await answer
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()


def _fields(found: Hypothesis, schema: type[pydantic.BaseModel]) -> dict[str, Any]:
    return {name: getattr(found, name) for name in schema.model_fields}


def _result(result: Translation) -> dict[str, Any]:
    return _fields(result, schemas.Result) | {
        "alternatives": [_fields(found, schemas.Alternative) for found in result.alternatives],
        "attention": None if result.attention is None else result.attention.tolist(),
    }


def _page() -> HTMLResponse:
    """Returns the demo page, with a security policy that runs only its own script and style and loads nothing."""
    page = resources.files("s2s.serve").joinpath("page.html").read_text(encoding="utf-8")
    policy = "default-src 'none'; connect-src 'self'; img-src data:"
    for tag, code in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL):
        policy += f"; {tag}-src 'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})


def create_app(ensemble: Ensemble, config: ServeConfig) -> fastapi.FastAPI:
    known, allowed = known_words_for(ensemble, config.search), allowed_outputs_for(ensemble, config.search)

    def pipeline(search: SearchConfig, attention: bool) -> TranslationPipeline:
        has_own_list = search.allowed_outputs != config.search.allowed_outputs
        return TranslationPipeline(ensemble, search, attention, known=known, allowed=None if has_own_list else allowed)

    batcher = Batcher(ensemble, pipeline, config.max_queue)
    batcher.pipeline(config.search, False)  # a bad --avoid-list fails now, not at the first request
    with contextlib.suppress(S2SError):  # a warm-up, so that the weights are packed before the first request
        briefly = dataclasses.replace(config.search, max_output_length=2, avoid_list=None, allowed_outputs=None)
        warmup = TranslationPipeline(ensemble, briefly, known=KnownWords())
        warmup.translate([Request("a", ("a",) * ensemble.codec.factor_count)])

    @contextlib.asynccontextmanager
    async def lifespan(app: fastapi.FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(batcher.run())
        yield
        task.cancel()

    # The interactive documentation would load its scripts from elsewhere.
    app = fastapi.FastAPI(title="s2s", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    content = {"application/json": {"schema": schemas.request_schema(config.max_beam_size)}}

    @app.post(
        "/translate",
        response_model=schemas.TranslateResponse,
        responses=_error_responses(config),
        openapi_extra={"requestBody": {"required": True, "content": content}},
    )
    async def translate(request: fastapi.Request) -> Response:
        """Translate one line or several."""
        try:
            body = await _read_body(request, config.max_body_size)
            requests = _requests(body, ensemble.codec)
            results = await _while_connected(batcher.submit(requests, _search(body, config), body.attention), request)
        except QueueFull:
            raise HTTPException(503, "the queue is full; try again later", {"Retry-After": "1"}) from None
        except asyncio.CancelledError:  # a shutdown, or a client that has left and will not see this
            return _json({"detail": "the server is shutting down; try again later"}, 503)
        except S2SError as error:
            return _json({"detail": _with_field_names(str(error))}, 422)
        return _json({"translations": [_result(result) for result in results]})

    @app.get("/health")
    async def health() -> schemas.Health:
        """Report the server's status and limits. It answers at once, however long the queue is."""
        return schemas.Health(
            status="ok",
            version=__version__,
            waiting=batcher.waiting,
            working=batcher.light.working + batcher.heavy.working,
            beam_size=config.search.beam_size,
            takes_features=bool(ensemble.codec.feature_vocab),
            tags=list(ensemble.text_models[0].tags or ()),
            max_lines=MAX_LINES,
            max_attention_chars=MAX_ATTENTION_CHARS,
        )

    @app.get("/", response_class=HTMLResponse)
    async def page() -> HTMLResponse:
        """Show a page for trying the model."""
        return _page()

    return app
