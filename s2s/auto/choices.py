"""The options that suit data with given traits. One rule serves all tasks, and it was chosen on development sets."""

from collections.abc import Sequence

from s2s.auto.traits import Traits
from s2s.config.auto import Choices
from s2s.config.presets import PRESETS

# Beyond these, a transducer's lattice costs far more than attention does.
_MOST_TRANSDUCER_SYMBOLS, _LONGEST_FOR_TRANSDUCERS = 600, 60
_MOST_ROWS_TO_MAKE_UP_FROM = 3000
_FEW_ROWS, _SOME_ROWS, _MANY_ROWS = 300, 2000, 20_000

# A design is a family, and whether it goes backward.
_ATTENTION = [("recurrent", False), ("recurrent", True)]
_TRANSDUCERS = [("transducer", False), ("transducer", True)]

_TO_THE_END = {"optimizer": "adamw", "gradient_clipping_type": "norm", "learning_rate_scheduler_type": "linear"}


def _scaled(value: float, rows: int, usual_rows: int, power: float) -> int:
    """`value` suits the usual number of rows."""
    return max(1, round(value * (rows / usual_rows) ** power))


def _dropout(rows: int) -> float:
    return 0.35 if rows < _SOME_ROWS else 0.3 if rows < _MANY_ROWS else 0.1


def _schedule(rows: int, updates: int, batch_size: int, decay: float) -> Choices:
    """The last three suit a thousand rows. Ten times the rows get 3.5 times the work."""
    at_least_usual = max(rows, 1000)
    return _TO_THE_END | {
        "optimizer_params": "beta2:0.98",
        "weight_decay": round(decay * (1000 / at_least_usual) ** 0.5, 3),
        "weight_average_decay": 0.99,
        "batch_type": "sentence",
        "batch_size": _scaled(batch_size, at_least_usual, 1000, 0.25),
        "initial_learning_rate": 0.008,
        "learning_rate_warmup": 50,
        "learning_rate_decay_length": _scaled(updates, max(rows, 20), 1000, 0.3),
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


def _makes_up_rows(traits: Traits, rows: int) -> bool:
    return traits.has_tags and traits.copies and rows <= _MOST_ROWS_TO_MAKE_UP_FROM


def _with_made_up_rows(rows: int, family: str) -> Choices:
    """They do the work of weight decay. An attention model needs many to learn copying, however few the real ones."""
    if family == "transducer":
        schedule, repeats = _schedule(rows, 850, 32, 0.3), _scaled(10, rows, 1000, -0.5)
    else:
        schedule, repeats = _schedule(max(rows, 1000), 1800, 32, 0.22), _scaled(5, rows, 1000, 0.2)
    return schedule | {"hallucinate": 10_000, "repeats": repeats, "initial_learning_rate": 0.007}


def member_choices(traits: Traits, rows: int, designs: Sequence[tuple[str, bool]]) -> list[Choices]:
    """For so many different rows."""
    options = {"transducer": _transducer(rows), "recurrent": _attention(rows)}
    if _makes_up_rows(traits, rows):
        options = {family: own | _with_made_up_rows(rows, family) for family, own in options.items()}
    return [{"family": family, "backward": backward} | options[family] for family, backward in designs]


def member_designs(traits: Traits, family: str | None) -> list[tuple[str, bool]]:
    """The most useful first, since a budget drops the last."""
    if not family and (traits.symbols > _MOST_TRANSDUCER_SYMBOLS or traits.usual_length > _LONGEST_FOR_TRANSDUCERS):
        family = "recurrent"
    if family:
        return [(family, False), (family, True)] * 2
    one_of_each = [_ATTENTION[0], _TRANSDUCERS[0], _ATTENTION[1], _TRANSDUCERS[1]]
    if _makes_up_rows(traits, traits.rows) and traits.rows >= _FEW_ROWS:
        return one_of_each + _ATTENTION
    return one_of_each + _TRANSDUCERS + (_ATTENTION if _FEW_ROWS <= traits.rows < _MANY_ROWS else [])


def text_choices(traits: Traits) -> Choices:
    """For words. Letters that are not copied are split into their parts, which rarer letters share."""
    form = "nfc" if traits.copies or traits.tokenizer[0] == "word" else "nfd"
    return {"tokenizer": traits.tokenizer, "unicode_normalization": (form, "nfc"), "copy": traits.copies}


def held_out_rows(rows: int) -> int:
    return min(max(1, rows // 10), 1000)


def _for_sentences(rows: int) -> Choices:
    """Tuned for tens of thousands of pairs. The other sizes follow common practice."""
    subwords = min(max(500, round(_scaled(6000, rows, 30_000, 0.5), -2)), 32_000)
    epochs = min(max(3, _scaled(14, rows, 30_000, -0.4)), 100)
    options = PRESETS["small"] | _TO_THE_END
    options |= {
        "subword_vocab_size": subwords,
        "embed_dropout": 0.3,
        "word_dropout": 0.05,
        "rnn_decoder_hidden_dropout": 0.25,
        "output_dropout": 0.1,
        "batch_size": max(100, round(_scaled(1500, rows, 30_000, 0.4), -2)),
        "learning_rate_decay_length": f"{epochs}e",
        "checkpoint_interval": f"{epochs / 7 if epochs < 7 else epochs // 7:.2g}e",
        "optimized_metric": "chrf",
        "decode_and_evaluate": 1000,
        "max_num_checkpoint_not_improved": -1,
    }
    if rows < 3000:
        options |= {"num_embed": 128, "rnn_num_hidden": 192, "rnn_attention_num_hidden": 128}
    if rows >= 150_000:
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


def single_choices(traits: Traits) -> Choices:
    """For one attention model: of sentences, or of words that no ensemble can be trained on."""
    if traits.are_sentences:
        return _for_sentences(traits.rows)
    options = _attention(traits.rows) | text_choices(traits)
    interval = -(-options["learning_rate_decay_length"] // 5)
    return options | {"checkpoint_interval": interval, "optimized_metric": "ser", "keep_last_params": 2}
