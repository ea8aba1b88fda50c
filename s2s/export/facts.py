"""What a model is, in a few lines for people. `s2s info` prints them, and an ONNX file stores them."""

from collections import Counter

from s2s.config.members import MembersConfig, member_title
from s2s.model.description import Description, Model
from s2s.text.model import TextModel

Facts = dict[str, str]

_TOKENS = {"char": "letters", "word": "spaced symbols", "bpe": "subwords", "unigram": "subwords"}
_UNITS = {"words": "words", "lines": "whole lines", "sentences": "sentences", "unknown": "text as it is given"}


def task_of(model: TextModel, reads_arrays: bool = False) -> str:
    names = _TOKENS if model.profile.unit in ("words", "lines") else _TOKENS | {"word": "words"}
    source, target = (names[side.tokenizer.kind] for side in (model.source, model.target))
    if reads_arrays:
        return f"arrays of vectors to {target}"
    extras = ["with tags"] * (model.tags is not None) + ["with source factors"] * bool(model.factors)
    return ", ".join([f"{source} to {target}", _UNITS[model.profile.unit], *extras])


def text_held(model: TextModel, has_counts: bool) -> str:
    """Says how much of the user's text can be read out of the model, apart from its vocabularies."""
    table, dictionary = model.known.table, model.known.dictionary
    parts = [f"{model.known.row_count:,} training rows, for {len(table):,} words"] if table else []
    parts += [f"a dictionary of {len(dictionary):,} words"] if dictionary else []
    parts += ["the short fragments that its n-grams count"] * has_counts
    return "; ".join(parts) or "no rows"


def _members(description: Description) -> str:
    config = description.model
    if not isinstance(config, MembersConfig):
        return "one attention model" if config.family == "recurrent" else f"one {config.family}"
    titles = Counter(member_title(member.model.family, member.backward) for member in config.ensemble_members)
    return ", ".join(f"{count} {title}" for title, count in titles.items())


def facts_of(model: Model) -> Facts:
    """Leaves out what the model does not record."""
    description, report = model.description, model.description.report
    text_model, has_counts = description.text_model(), any(True for _ in model.network.buffers())
    facts = {
        "Task": task_of(text_model, bool(description.codec.vector_size)),
        "Members": _members(description),
        "Parameters": f"{sum(weight.numel() for weight in model.network.parameters()):,}",
        "Holds as text": text_held(text_model, has_counts),
    }
    if report:
        facts["Data"] = report.data and f"{report.data}, {report.rows:,} rows"
        facts["Score"] = "\n".join(report.lines)
        facts["Schedule"] = f"a limit ended training at {report.schedule_share:.0%}" * (report.schedule_share < 1)
        facts["Trained by"] = report.s2s_version and f"s2s {report.s2s_version}"
    return {name: text for name, text in facts.items() if text}
