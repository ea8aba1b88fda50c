"""Which parameters are trained."""

from s2s.config.kinds import shown
from s2s.config.options import require, suggestion
from s2s.config.training import TuningConfig
from s2s.model.seq2seq import Seq2Seq
from s2s.sockeye1.names import sockeye_name


def _spared(network: Seq2Seq, strategy: str | None) -> tuple[str, ...]:
    """The beginnings of the names that a strategy leaves to be trained."""
    encoder_layers, decoder_layers = network.config.num_layers
    outer = ("encoder.rightward.", "encoder.leftward.", f"encoder.layers.{encoder_layers - 2}.")
    return {
        None: ("",),
        "all_except_decoder": ("decoder.",),
        "all_except_outer_layers": (*outer, "decoder.layers.0.", f"decoder.layers.{decoder_layers - 1}."),
        "all_except_embeddings": ("embeddings.",),
        "all_except_output_proj": ("output.",),
    }[strategy]


def freeze(network: Seq2Seq, config: TuningConfig, only_lhuc: bool) -> list[str]:
    """Turn off the gradients of frozen parameters, and return their names."""
    weights = dict(network.named_parameters())
    known = {sockeye_name(name, network.config): name for name in weights} | {name: name for name in weights}
    for name in config.fixed_param_names:
        advice = suggestion(name, known, "--dry-run lists them")
        require(name in known, f"--fixed-param-names: the model has no {shown(name)}; {advice}")
    named, spared = {known[name] for name in config.fixed_param_names}, _spared(network, config.fixed_param_strategy)
    frozen = [n for n in weights if n in named or not n.startswith(spared) or (only_lhuc and not n.endswith(".lhuc"))]
    require(len(frozen) < len(weights), "every parameter is frozen; relax --fixed-param-names, its strategy, or --lhuc")
    for name in frozen:
        weights[name].requires_grad_(False)
    return frozen
