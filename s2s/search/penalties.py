"""Length and brevity penalties, and the limit on output length. For Sockeye's models they match Sockeye's."""

import math
from typing import Any

import numpy as np

from s2s.config.model import LengthConfig
from s2s.config.search import CostConfig, SearchConfig


def rounded_length(tokens: int, longest: int, lengths: LengthConfig, config: CostConfig) -> int:
    """Returns the length that Sockeye pads a single source to. `longest` is the most tokens in an unsplit input."""
    length, cap = tokens + lengths.source_with_eos, max(tokens, longest) + lengths.source_with_eos
    return min(cap, -(-length // config.bucket_width) * config.bucket_width) if config.bucket_width else cap


def _steps_seen(tokens: int, lengths: LengthConfig) -> int:
    """Returns enough steps for any training pair with a source this long, capped so no outlier slows all searches."""
    steps = math.ceil(lengths.length_ratio_max * (tokens + lengths.source_with_eos))
    return min(steps, 2 * lengths.longest_target)


def step_limit(tokens: int, rounded: int, members: list[LengthConfig], config: SearchConfig) -> int:
    if config.max_output_length:
        return config.max_output_length
    stds = config.max_output_length_num_stds
    mean = max(member.length_ratio_mean for member in members)
    deviation = max(member.length_ratio_std for member in members)
    steps = math.ceil((2 if stds < 0 else mean + stds * deviation) * rounded)
    if stds >= SearchConfig.max_output_length_num_stds:  # a value below the default asks for a tighter limit
        steps = max(steps, *(_steps_seen(tokens, member) for member in members))
    return steps + 1


def expected_length(rounded: int, members: list[LengthConfig], config: CostConfig) -> float:
    """Returns the output length that the brevity penalty expects, or 0 to turn the penalty off."""
    if config.brevity_penalty_type == "none":
        return 0.0
    trained = sum(member.length_ratio_mean for member in members) / len(members)
    return (config.brevity_penalty_constant_length_ratio or trained) * rounded


def length_penalty(words: Any, config: CostConfig) -> Any:
    """Returns the length penalty (Wu et al., 2016) of a length or a tensor of lengths. All searches share it."""
    beta = config.length_penalty_beta
    return ((words + beta) / (beta + 1)) ** config.alpha


def final_cost(cost: Any, words: Any, expected: Any, config: CostConfig) -> Any:
    """Returns the cost of finished hypotheses (numbers or arrays) of `words` tokens, not counting the end marker."""
    shortfall = np.maximum(0, expected / words - 1)
    return cost / length_penalty(words, config) + config.brevity_penalty_weight * shortfall
