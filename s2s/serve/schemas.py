"""The bodies of requests and answers, and their limits. They are also the OpenAPI description."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from s2s.config.search import SearchConfig
from s2s.inference.inputs import MAX_CONSTRAINT_CHARS, MAX_CONSTRAINTS

MAX_LINES = 1000
MAX_ATTENTION_CHARS = 2000  # of all lines together, since the response grows quadratically with it
MAX_PHRASE_CHARS = 2000  # of all avoided phrases together


def _search_option(name: str, description: str) -> Any:
    """Returns an optional field with the same bounds as the command-line option of that name."""
    bounds: dict[str, Any] = dict(SearchConfig.declared()[name].kind.bounds)
    return Field(None, description=description, **bounds)


class TranslateRequest(BaseModel):
    """The text to translate. Search options that are left out take the values that the server was started with."""

    model_config = ConfigDict(extra="forbid", strict=True, json_schema_extra={"examples": [{"text": "a dog runs"}]})

    text: str | list[str] = Field(
        description=f"One line, or a list of at most {MAX_LINES}. No line may contain a line break. "
        "For a model with factors, write word|factor."
    )
    features: str | list[str] | None = Field(
        None,
        description="For a model with features: the tags of all lines, as in V;PST, or a list with those of each line. "
        "Without this, each line is its text, a tab and its tags.",
    )
    constraints: list[str] = Field(
        [],
        max_length=MAX_CONSTRAINTS,
        description=f"Phrases that each output must contain; at most {MAX_CONSTRAINT_CHARS} characters in all.",
    )
    avoid: list[str] = Field(
        [],
        max_length=MAX_PHRASE_CHARS,
        description=f"Phrases that no output may contain; at most {MAX_PHRASE_CHARS} characters in all, "
        "counting one more for each phrase.",
    )
    allowed_outputs: list[str] | None = Field(
        None, description="Search only among these outputs, in place of the server's own list."
    )
    word_separator: str | None = Field(None, description="A mark to put between the phones of two words.")
    attention: bool = Field(
        False,
        description="Also return the attention of each best output. "
        f"The text may then have at most {MAX_ATTENTION_CHARS} characters.",
    )
    beam_size: int | None = _search_option("beam_size", "The hypotheses kept at each step; 1 is greedy search.")
    nbest_size: int | None = _search_option("nbest_size", "The most alternatives to return; it may widen the beam.")
    length_penalty_alpha: float | None = _search_option(
        "length_penalty_alpha", "The exponent of the length penalty; 0 turns it off."
    )
    length_penalty_beta: float | None = _search_option("length_penalty_beta", "Added to the length inside the penalty.")
    softmax_temperature: float | None = _search_option("softmax_temperature", "The logits are divided by this.")
    sample: int | None = _search_option("sample", "Sample from this many likeliest tokens (top-k); 0 is all.")
    top_p: float | None = _search_option("top_p", "Sample from the likeliest tokens that sum to this probability.")
    seed: int | None = _search_option("seed", "A random seed, which makes sampling repeatable.")
    replace_unknown: bool | None = Field(None, description="Replace <unk> by the source word with the most attention.")
    strip_unknown_words: bool | None = Field(None, description="Delete <unk>. Not allowed with replace_unknown.")
    split_sentences: bool | None = Field(
        None, description="Translate each sentence of a line separately. By default the model's training data decides."
    )
    source_language: str | None = Field(None, description="The language code that split_sentences uses.")
    protect: bool | None = Field(
        None,
        description="Keep numbers, addresses, markup and placeholders unchanged. By default the training data decides.",
    )


def request_schema(max_beam_size: int) -> dict[str, Any]:
    """Returns the request's JSON schema, adding the limits that the server checks outside pydantic."""
    schema = TranslateRequest.model_json_schema()
    fields = schema["properties"]
    fields["text"]["anyOf"][1]["maxItems"] = MAX_LINES
    for name in ("beam_size", "nbest_size"):
        fields[name]["anyOf"][0]["maximum"] = max_beam_size
    return schema


class Alternative(BaseModel):
    text: str = Field(description="The output text.")
    score: float | None = Field(description="A cost: lower is better. Null where there is no output.")
    probability: float | None = Field(description="The chance that the text is right; null if not calibrated.")
    tokens: list[str] = Field(description="The output's tokens, as the model wrote them.")
    finished: bool = Field(description="False if the length limit cut the output short, or there is none.")


class Result(Alternative):
    source_tokens: list[str] = Field(description="The input's tokens, as the model read them.")
    answered_by: str = Field(description="What gave the output: model, table (of training rows) or dictionary.")
    variants: list[str] = Field(description="All answers for a line that is one word of the table or dictionary.")
    unknown_tokens: list[str] = Field(description="The source tokens that are not in the vocabulary, each once.")
    warnings: list[str] = Field(description="Each reason to doubt this output, as a sentence.")
    alternatives: list[Alternative] = Field(description="The n-best list, which starts with this output.")
    attention: list[list[float]] | None = Field(
        description="A row for each token and a column for each source token; the last of each is the end marker's."
    )
    error: str | None = Field(
        description="Why this line is empty, such as nothing readable or an impossible constraint."
    )


class TranslateResponse(BaseModel):
    translations: list[Result] = Field(description="One result for each input line, in order.")


class Health(BaseModel):
    status: str = Field(description='Always "ok".')
    version: str = Field(description="The version of s2s.")
    waiting: int = Field(description="The number of requests in the queue.")
    working: int = Field(description="The number of requests that are being translated.")
    beam_size: int = Field(description="The beam size for requests that give none.")
    takes_features: bool = Field(description="Whether each line needs features.")
    tags: list[str] = Field(description="The tags that the model knows, the most frequent first.")
    max_lines: int = Field(description="The most lines that a request may have.")
    max_attention_chars: int = Field(description="The most characters in a request that asks for attention.")


class Problem(BaseModel):
    detail: str = Field(description="What is wrong, and what to do.")
