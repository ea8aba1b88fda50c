"""The options that suit data with given traits. One rule serves all tasks, and it was chosen on development sets."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from s2s.config.auto import Choices
from s2s.config.members import MembersConfig
from s2s.config.presets import PRESETS
from s2s.data.prepare.joining import load_together
from s2s.files.logs import BRIEF
from s2s.model.description import Description
from s2s.run.labeller_size import SIZES, sized_for_the_budget
from s2s.run.traits import MOST_WORD_ROWS, TaskKind, Traits
from s2s.text.tokenizers import SUBWORD_KINDS

logger = logging.getLogger("s2s.training")

FEWEST_TO_SPLIT = 20  # distinct sources
_CHECKPOINTS = 4  # of a model of words
# Beyond these, a transducer's lattice costs far more than attention does.
_MOST_TRANSDUCER_SYMBOLS, _LONGEST_FOR_TRANSDUCERS = 600, 60
_MOST_ROWS_TO_MAKE_UP_FROM = 3000
_MOST_NOISY_TOKENS = 6_000_000
_HIDDEN_TAGS = 0.15  # the share of a lemmatiser's words that it also learns without tags
_FEW_ROWS, _SOME_ROWS, _MANY_ROWS = 300, 2000, 20_000
_MEDIUM_CORPUS, _LARGE_CORPUS = 20_000, 150_000  # pairs of sentences
_TUNING_RATE, _TUNING_RATE_OF_ONE_MODEL = 0.3, 0.1  # at most, as shares of a new run's learning rate

# A design is a family, and whether it goes backward.
_ATTENTION = [("recurrent", False), ("recurrent", True)]
_TRANSDUCERS = [("transducer", False), ("transducer", True)]

_LABELLING_FAMILIES = ("labeller", "ngram")
_LABELLERS = [("labeller", False)] * 2
_NGRAMS = [("ngram", False), ("ngram", True)]

_TO_THE_END = {"optimizer": "adamw", "gradient_clipping_type": "norm", "learning_rate_scheduler_type": "linear"}


def _scaled(value: float, rows: int, usual_rows: int, power: float) -> int:
    """Scales a value that suits `usual_rows` to so many rows."""
    return max(1, round(value * (rows / usual_rows) ** power))


def _dropout(rows: int) -> float:
    return 0.35 if rows < _SOME_ROWS else 0.3 if rows < _MANY_ROWS else 0.1


def _schedule(rows: int, updates: int, batch_size: int, decay: float) -> Choices:
    """`updates`, `batch_size` and `decay` are given for 1,000 rows. Ten times the rows get 3.5 times the work."""
    at_least_usual, updates = max(rows, 1000), _scaled(updates, max(rows, 20), 1000, 0.3)
    return _TO_THE_END | {
        "optimizer_params": "beta2:0.98",
        "weight_decay": round(decay * (1000 / at_least_usual) ** 0.5, 3),
        "weight_average_decay": 0.99,
        "batch_type": "sentence",
        "batch_size": _scaled(batch_size, at_least_usual, 1000, 0.25),
        "initial_learning_rate": 0.008,
        "learning_rate_warmup": 50,
        "learning_rate_decay_length": updates,
        "checkpoint_interval": math.ceil(updates / _CHECKPOINTS),
    }


def _transducer(rows: int) -> Choices:
    rate = _dropout(rows)
    return {
        "family": "transducer",
        "transducer_num_layers": 1 if rows < _FEW_ROWS else 2,
        "embed_dropout": round(0.6 * rate, 2),
        "encoder_output_dropout": round(1.2 * rate, 2),
        "rnn_decoder_hidden_dropout": round(1.2 * rate, 2),
        "copy_unknown_rate": 0.05,
    } | _schedule(rows, 1050, 32, 0.6)


def _attention(rows: int) -> Choices:
    rate = _dropout(rows)
    return {
        "family": "recurrent",
        "num_layers": 1,
        "num_embed": 64,
        "rnn_cell_type": "lnlstm",
        "rnn_num_hidden": 128 if rows < _MANY_ROWS else 256,
        "rnn_attention_num_hidden": 64,
        "rnn_decoder_state_init": "avg",
        "rnn_forget_bias": 1,
        "layer_normalization": True,
        "weight_init_xavier_factor_type": "in",
        "embed_dropout": round(0.7 * rate, 2),
        "encoder_output_dropout": round(0.6 * rate, 2),
        "rnn_decoder_hidden_dropout": rate,
        "copy_unknown_rate": 0.05,
        "label_smoothing": 0,
    } | _schedule(rows, 1700, 32, 0.9)


def _noisy_rows(traits: Traits, times: int) -> Choices:
    """Asks for made-up rows if the lines are noisy. A large corpus gets fewer, as it has errors enough of its own."""
    times = min(times, _MOST_NOISY_TOKENS // max(1, traits.tokens))
    return {"hallucinate": times * traits.words} if traits.is_noisy else {}


def _labeller(traits: Traits) -> Choices:
    """Returns a labeller's options. Ten times the source tokens get about three times the work."""
    tokens = max(1, traits.tokens)
    work, batch_size = _scaled(12_000_000, tokens, 1_000_000, 0.5), max(200, _scaled(700, tokens, 1_000_000, 0.3))
    updates, epochs = max(200, work // batch_size), work / tokens
    options = _schedule(1000, updates, batch_size, 0.03) | _noisy_rows(traits, 4)
    rate = min(0.4, epochs / 70 / (1 + options.get("hallucinate", 0) / traits.words))  # by how often a row is seen
    options |= SIZES[0]._asdict()
    return options | {
        "batch_type": "word",
        "learning_rate_warmup": 100,
        "label_smoothing": 0,
        "word_dropout": 0.01,
        "embed_dropout": round(max(0.05, rate / 3), 2),
        "encoder_output_dropout": round(rate, 2),
    }


def _makes_up_rows(traits: Traits, rows: int) -> bool:
    return traits.has_tags and traits.copies and rows <= _MOST_ROWS_TO_MAKE_UP_FROM


def _with_made_up_rows(rows: int, family: str) -> Choices:
    """Made-up rows do the work of weight decay. Attention needs many to learn copying, however few the real ones."""
    if family == "transducer":
        schedule, repeats = _schedule(rows, 850, 32, 0.3), _scaled(10, rows, 1000, -0.5)
    else:
        schedule, repeats = _schedule(max(rows, 1000), 1800, 32, 0.22), _scaled(5, rows, 1000, 0.2)
    return schedule | {"hallucinate": 10_000, "repeats": repeats, "initial_learning_rate": 0.007}


def member_choices(traits: Traits, designs: Sequence[tuple[str, bool]]) -> list[Choices]:
    """Returns the options of a member of each design. A family without options of its own here gets a schedule."""
    rows, members = traits.words, []
    for family, backward in designs:
        if family in _LABELLING_FAMILIES:
            options = _labeller(traits) if family == "labeller" else _noisy_rows(traits, 2)
        else:
            options = {"transducer": _transducer(rows), "recurrent": _attention(rows)}.get(family, {})
            options = options or _schedule(rows, 1000, 32, 0.1)
            options |= _with_made_up_rows(rows, family) if _makes_up_rows(traits, rows) else {}
        members.append({"family": family, "backward": backward} | options)
    return members


def member_designs(traits: Traits, family: str | None) -> list[tuple[str, bool]]:
    """Lists the designs with the most useful first, since a budget drops the last."""
    if family in _LABELLING_FAMILIES:
        return _LABELLERS if family == "labeller" else _NGRAMS
    if not family and traits.task in (TaskKind.LINES, TaskKind.LARGE_LIST):
        return _NGRAMS + _LABELLERS  # counting takes no time to speak of
    if not family and traits.task is TaskKind.STRINGS:
        family = "recurrent"
    if not family and (traits.symbols > _MOST_TRANSDUCER_SYMBOLS or traits.usual_length > _LONGEST_FOR_TRANSDUCERS):
        family = "recurrent"
    if family:
        return [(family, False), (family, True)] * 2
    one_of_each = [_ATTENTION[0], _TRANSDUCERS[0], _ATTENTION[1], _TRANSDUCERS[1]]
    if _makes_up_rows(traits, traits.rows) and traits.rows >= _FEW_ROWS:
        return one_of_each + _ATTENTION
    return one_of_each + _TRANSDUCERS + (_ATTENTION if _FEW_ROWS <= traits.rows < _MANY_ROWS else [])


def _text_choices(traits: Traits) -> Choices:
    """Letters of words that are not copied are split into their parts, which rarer letters share."""
    form = "nfc" if traits.copies or traits.tokenizer[0] == "word" else "nfd"
    return {"tokenizer": traits.tokenizer, "unicode_normalization": (form, "nfc"), "copy": traits.copies}


def _for_sentences(rows: int) -> Choices:
    """These were tuned for tens of thousands of pairs. The other sizes follow common practice."""
    subwords = min(max(500, round(_scaled(6000, rows, 30_000, 0.5), -2)), 32_000)
    is_medium = _MEDIUM_CORPUS <= rows < _LARGE_CORPUS
    epochs = min(max(3, _scaled(10 if is_medium else 14, rows, 30_000, -0.4)), 100)
    checkpoints = 5 if is_medium else 7
    options = PRESETS["small"] | _TO_THE_END
    options |= {
        "subword_vocab_size": subwords,
        "embed_dropout": 0.3,
        "word_dropout": 0.05,
        "rnn_decoder_hidden_dropout": 0.25,
        "output_dropout": 0.1,
        "batch_size": max(100, round(_scaled(1000 if is_medium else 1500, rows, 30_000, 0.4), -2)),
        "learning_rate_decay_length": f"{epochs}e",
        "checkpoint_interval": f"{epochs / checkpoints if epochs < checkpoints else epochs // checkpoints:.2g}e",
        "optimized_metric": "chrf",
        "decode_and_evaluate": 1000,
        "max_num_checkpoint_not_improved": -1,
    }
    if rows < 3000:
        options |= {"num_embed": 128, "rnn_num_hidden": 192, "rnn_attention_num_hidden": 128}
    if rows >= _MEDIUM_CORPUS:
        options["softmax_samples"] = subwords // 8
    if is_medium:  # with smaller batches and less regularisation, fewer epochs reach the same quality
        options |= {
            "embed_dropout": 0.2,
            "rnn_decoder_hidden_dropout": 0.15,
            "weight_decay": 0.06,
            "initial_learning_rate": 0.005,
            "learning_rate_warmup": 300,
        }
    if rows >= _LARGE_CORPUS:
        options |= {
            "num_layers": 2 if rows < 1_500_000 else 4,
            "num_embed": 512,
            "rnn_cell_type": "lnlstm",
            "rnn_num_hidden": 512,
            "rnn_attention_num_hidden": 256,
            "rnn_residual_connections": True,
            "embed_dropout": 0.15,
            "word_dropout": 0,
            "rnn_decoder_hidden_dropout": 0.15,
            "initial_learning_rate": 0.0015,
            "learning_rate_warmup": 1000,
        }
    return options


def _for_tuning(options: Choices, traits: Traits, rate_share: float, has_old_rows: bool) -> Choices:
    """Lowers the learning rate, and shortens the schedule of words to suit the new rows."""
    if "initial_learning_rate" not in options:  # a member that counts
        return {name: value for name, value in options.items() if name != "hallucinate"}
    options = options | {"initial_learning_rate": rate_share * options["initial_learning_rate"]}
    if traits.are_sentences:
        return options | {"learning_rate_warmup": 10, "weight_decay": 0}
    length = _scaled(1000, traits.words, 1000, 0.3 if has_old_rows else 0.7)
    options |= {
        "learning_rate_warmup": length // 10,
        "learning_rate_decay_length": length,
        "checkpoint_interval": math.ceil(length / _CHECKPOINTS),
    }
    return options if has_old_rows else options | {"weight_decay": 0, "hallucinate": 0, "repeats": 1}


def _for_an_ensemble(given: Mapping[str, Any], traits: Traits, parent: Description | None) -> Choices:
    if not (parent and isinstance(parent.model, MembersConfig)):
        family = None if given.get("family") == "ensemble" else given.get("family")
        chosen = member_choices(traits, member_designs(traits, family))
        return _text_choices(traits) | {"members": sized_for_the_budget(chosen, given)}
    members, has_old_rows = parent.model.ensemble_members, parent.known.is_complete
    words = traits.words + len(parent.known.table) * has_old_rows
    together = traits._replace(words=words, tokens=traits.tokens * words // traits.words, copies=parent.model.copy)
    chosen = member_choices(together, [(member.model.family, member.backward) for member in members])
    inherited = [member.model.values() | {"rescores_only": member.rescores_only} for member in members]
    # Without the old rows, a few new ones must barely move the weights. The table holds them anyway.
    share = _TUNING_RATE * (1 if has_old_rows else min(1, traits.words / 1000))
    if parent.model.writes_labels:  # a labeller forgets little, since most of any row confirms what it knows
        share = max(share, _TUNING_RATE / 2)
    tuned = [_for_tuning(own, traits, share, has_old_rows) | kept for own, kept in zip(chosen, inherited, strict=True)]
    return {"members": [{name: value for name, value in own.items() if name != "copy"} for own in tuned]}


def _for_one_model(given: Mapping[str, Any], traits: Traits, parent: Description | None) -> Choices:
    """One attention model serves sentences, and words that no ensemble can be trained on."""
    if traits.task is TaskKind.LINES:  # a flag rules a labeller out
        traits = traits._replace(task=TaskKind.TRANSLATION)
    if traits.are_sentences:
        options = _for_sentences(traits.rows)
    else:
        options = _attention(traits.rows) | _text_choices(traits) | {"optimized_metric": "ser", "keep_last_params": 2}
    if given.get("source_factors") and not given.get("source_factors_num_embed"):
        options["source_factors_combine"] = "sum"
    if given.get("prepared_data"):
        codec = load_together(given["prepared_data"]).codec
        if codec.source_vocabs[0] != codec.target_vocab:
            options |= {"shared_vocab": False, "weight_tying_type": "trg_softmax"}
        options |= {"source_factors_combine": "sum"} if codec.factor_count else {}
    message = "The task: %s pairs of %s. They get one model; --dry-run prints its options."
    logger.info(message, f"{traits.rows:,}", "sentences" if traits.are_sentences else "words", extra=BRIEF)
    if not parent:
        return options
    if traits.rows < 100:  # to fit a few rows in spite of dropout, the weights would have to move far
        options |= {name: 0 for name in options if name.endswith("dropout")}
    return _for_tuning(options, traits, _TUNING_RATE_OF_ONE_MODEL * min(1, traits.rows / 100), has_old_rows=False)


def _suits_an_ensemble(given: Mapping[str, Any], traits: Traits, parent: Description | None) -> bool:
    if any(map(given.get, ("prepared_data", "source_factors", "corpus_weights"))):
        return False
    if set(given.get("tokenizer", ())) & set(SUBWORD_KINDS):
        return False
    if "params" in given:
        return parent is not None and isinstance(parent.model, MembersConfig)
    if given.get("members") or given.get("family") in _LABELLING_FAMILIES:
        return True
    if traits.task is TaskKind.LINES:
        return given.get("family") != "recurrent"
    return not traits.are_sentences and traits.rows <= MOST_WORD_ROWS


def choose(given: Mapping[str, Any], traits: Traits, parent: Description | None, may_be_ensemble: bool) -> Choices:
    """Returns the options of a whole run. Those of an ensemble list each member's under `members`."""
    is_ensemble = may_be_ensemble and _suits_an_ensemble(given, traits, parent)
    options = (_for_an_ensemble if is_ensemble else _for_one_model)(given, traits, parent)
    if traits.reason and not parent:
        logger.info("The rows are %s: %s.", traits.task.value, traits.reason, extra=BRIEF)
    needs_every_row = traits.sources < FEWEST_TO_SPLIT and (is_ensemble or parent) and not given.get("source_factors")
    if is_ensemble and (traits.lemmatises or (traits.has_tags and parent and not parent.profile.needs_tags)):
        options["hide_tags"] = _HIDDEN_TAGS
    if not (needs_every_row or given.get("prepared_data")):
        options["validation_split"] = min(max(1, traits.rows // 10), 1000)
    return options


def reads_lines(traits: Traits, chosen: Choices) -> bool:
    """Returns whether the model is to get each line whole and as it was typed, with nothing split or protected."""
    if traits.task in (TaskKind.WORDS, TaskKind.LARGE_LIST):
        return False
    return traits.task is TaskKind.STRINGS or "members" in chosen
