"""The bodies of requests and answers. They are also the OpenAPI description."""

from pydantic import BaseModel, ConfigDict, Field


class TranslateRequest(BaseModel):
    """Search options that are left out take the values that the server was started with."""

    model_config = ConfigDict(extra="forbid", strict=True, json_schema_extra={"examples": [{"text": "a dog runs"}]})

    text: str | list[str] = Field(description="One line, or several. For a model with factors, write word|factor.")
    constraints: list[str] = Field([], description="Phrases that each output must hold.")
    avoid: list[str] = Field([], description="Phrases that no output may hold.")
    attention: bool = Field(False, description="Also return the attention of each best output.")
    beam_size: int | None = Field(None, ge=1, description="At most the server's --max-beam-size.")
    nbest_size: int | None = Field(None, ge=1, description="How many alternatives to return; at most the beam size.")
    length_penalty_alpha: float | None = None
    length_penalty_beta: float | None = None
    softmax_temperature: float | None = None
    sample: int | None = Field(None, ge=0, description="Draw at random from this many likeliest tokens; 0 is all.")
    top_p: float | None = None
    seed: int | None = Field(None, ge=0)
    replace_unknown: bool | None = None
    strip_unknown_words: bool | None = None


class Alternative(BaseModel):
    text: str
    score: float | None = Field(description="A cost: lower is better. Null where there is no output.")
    tokens: list[str]
    finished: bool = Field(description="False if the length limit cut the output short.")


class Result(Alternative):
    source_tokens: list[str]
    alternatives: list[Alternative] = Field(description="The n-best list, which starts with this output.")
    attention: list[list[float]] | None = Field(
        description="A row for each token and a column for each source token; the last of each is the end marker's."
    )
    error: str | None = Field(description="Why this line is empty, such as an impossible constraint.")


class TranslateResponse(BaseModel):
    translations: list[Result] = Field(description="One for each line, in order.")


class Health(BaseModel):
    status: str
    version: str
    waiting: int = Field(description="Requests in the queue.")
    beam_size: int = Field(description="The default.")


class Problem(BaseModel):
    detail: str
