"""Refuses an option that would have no effect on the run that --preset auto has planned.

Other presets and Sockeye's commands are not checked, because old scripts pass options that they do not need.
"""

from collections.abc import Iterator
from fnmatch import fnmatch

from s2s.config.auto import AUTO
from s2s.config.commands import TrainConfig
from s2s.config.options import as_plain, flag, require
from s2s.data.formats.choice import format_by_name
from s2s.data.prepare.build import TrainingData
from s2s.run.plan import Plan
from s2s.text.tokenizers import SUBWORD_KINDS

_OF_ONE_MODEL = (
    "optimized_metric decode_and_evaluate bleu_tokenize max_output_length log_samples keep_last_params "
    "keep_initializations max_checkpoints max_num_checkpoint_not_improved min_updates min_num_epochs min_samples "
    "profile lhuc allow_missing_params ensemble_members learning_rate_schedule"
)


def _requirements(config: TrainConfig, plan: Plan, data: TrainingData) -> Iterator[tuple[str, object, str]]:
    """Yields patterns of option names, whether those options affect this member, and what they need."""
    values, schedule = config.values(), config.schedule.learning_rate_scheduler_type
    attention, is_recurrent = values.get("rnn_attention_type"), config.model.family == "recurrent"
    labels = data.codec.labels
    yield _OF_ONE_MODEL, not plan.is_ensemble, "one model, and words get an ensemble; give --preset char"
    yield "members known_words", plan.is_ensemble, "the ensemble that a file of words gets"
    has_table = not plan.labels_lines(parent=None)
    yield "known_words", has_table, "a table of words; give --family labeller to store no fragments of lines either"
    yield "*weight_init* rnn_h2h_init rnn_forget_bias", not labels, "an attention model"
    yield "rnn_decoder_* output_dropout", not config.model.writes_labels, "a model with a decoder"
    yield "worker_timeout", config.device.processes > 1 and not plan.is_ensemble, "several workers that train one model"
    yield (
        "learning_rate_reduce_* learning_rate_decay_*_reset",
        schedule == "plateau-reduce" and not config.model.is_counted,
        "the plateau-reduce schedule",
    )
    yield "learning_rate_half_life", "inv" in schedule, "one of the fixed-rate-inv schedules"
    yield "learning_rate_decay_length", config.schedule.ends, "the linear or the cosine schedule"
    yield "min_updates min_num_epochs min_samples", config.limits.max_num_checkpoint_not_improved >= 0, "early stopping"
    yield "min_checkpoint_interval", isinstance(config.checkpoint.checkpoint_interval, str), "an interval in epochs"
    yield "gradient_clipping_threshold", config.optim.gradient_clipping_type != "none", "--gradient-clipping-type"
    yield "subword_vocab_size", set(config.data.text.tokenizer) & set(SUBWORD_KINDS), "--tokenizer bpe or unigram"
    yield "keep_no_break_spaces", config.data.text.tokenizer[1] == "char", "a target of characters"
    yield "feature*", data.codec.feature_vocab, "a column of tags"
    yield "hide_tags", data.codec.feature_vocab and plan.is_ensemble, "a word ensemble, and a column of tags"
    yield "source_factor*", data.codec.factor_count, "--source-factors"
    yield "copy_*", config.model.has_pointer, "--copy, and an attention model or a transducer"
    is_sampled = config.batch.samples_softmax(config.model, len(data.codec.target_vocab))
    needed = "an attention model without --copy, and a vocabulary of at least twice that size"
    yield "softmax_samples", is_sampled or not config.batch.softmax_samples, needed
    yield "hallucinate", not labels or labels.mostly_copies, "targets that copy most of their sources"
    yield "extend_vocab allow_missing_params", config.tuning.params, "--params"
    tables = *config.data.corpus.pairs, *config.data.validation_pairs
    formats = {format_by_name(path) if values["format"] == "auto" else values["format"] for path in tables}
    yield "format *columns pairs_*", tables, "a table"
    yield "delimiter", formats & {"csv", None}, "a CSV file"
    yield "sheet", formats & {"xlsx", None}, "a workbook"
    yield "allow_tabs", config.data.corpus.source or config.data.validation_source, "--source and --target"
    yield "corpus_weights", len(config.data.corpus_weights) > 1, "several corpora"
    yield "shared_vocab", not config.model.shares_vocabulary, "embeddings that are not tied"
    yield "image_encoder_*", False, "--source-root"
    yield "rnn_dropout_*", is_recurrent, "an attention model"
    yield "weight_tying_type", values.get("weight_tying"), "--weight-tying"
    yield "rnn_residual_connections", max(values.get("num_layers", [1])) > 1, "--num-layers 2 or more"
    yield "rnn_attention_in_upper_layers", values.get("num_layers", [1, 1])[1] > 1, "--num-layers 2 or more"
    yield "rnn_first_residual_layer", values.get("rnn_residual_connections"), "--rnn-residual-connections"
    yield "rnn_attention_coverage_*", attention == "coverage", "--rnn-attention-type coverage"
    yield "rnn_attention_mhdot_heads", attention == "mhdot", "--rnn-attention-type mhdot"
    yield "rnn_scale_dot_attention", attention == "dot", "--rnn-attention-type dot"


def refuse_unused_options(plan: Plan, data: TrainingData) -> None:
    """An option passes if it affects any member, or if it repeats the value that the run would have had anyway."""
    for config, _ in plan.members if plan.is_ensemble else ():
        problem = f"--learning-rate-scheduler-type {config.schedule.learning_rate_scheduler_type} is for one model"
        require(config.schedule.ends or config.model.is_counted, problem, "give an ensemble linear or cosine")
    declared, usual = TrainConfig.declared(), plan.defaults["options"] | plan.defaults["presets"][AUTO]
    by_member = [_requirements(member.config, plan, data) for member in plan.members]
    for rules in zip(*by_member, strict=True):
        (patterns, _, needed), has_effect = rules[0], any(applies for _, applies, _ in rules)
        for name in () if has_effect else plan.given:
            if any(fnmatch(name, pattern) for pattern in patterns.split()):
                value = None if usual[name] is None else as_plain(declared[name].convert(name, usual[name]))
                problem = f"{flag(name)} would have no effect: it needs {needed.partition(';')[0]}"
                cure = "drop it" + (f", or{needed.partition(';')[2]}" if ";" in needed else "")
                require(as_plain(plan.given[name]) == value, problem, cure)
