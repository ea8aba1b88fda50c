"""The model that a run begins with: its description, and each member's initial weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from s2s.backends.device import one_thread
from s2s.config.members import Member, MembersConfig
from s2s.config.model import LengthConfig
from s2s.config.options import require
from s2s.data.prepare.build import TrainingData
from s2s.data.profiles import measured_profile
from s2s.model.description import Description, Model
from s2s.model.interface import Network
from s2s.run.plan import Plan
from s2s.training import finetune
from s2s.training.step import mixed_seed, seed_torch

_USUAL_LENGTHS = 0.995  # of the sources; the few longer ones teach attention little
_LONGEST_LABELLED = 2000  # tokens in one search; a longer line is searched in pieces, side by side


def member_seed(seed: int, stage: int, number: int) -> int:
    return mixed_seed(seed, stage, number) >> 2


def ensemble_of(plan: Plan, numbers: Sequence[int], data: TrainingData, parent: Description | None) -> MembersConfig:
    """Returns the architecture of these members together. They have the parent's weights, or else equal ones."""
    reach = int(np.quantile(data.corpus.text_source.lengths, _USUAL_LENGTHS, method="higher"))
    weights = [1.0] * len(plan.members)
    if parent and isinstance(parent.model, MembersConfig):
        weights = [member.weight for member in parent.model.ensemble_members]
        reach = parent.model.ensemble_attention_reach and max(reach, parent.model.ensemble_attention_reach)
    members = [
        Member(config.model, role.backward, weight, role.rescores_only)
        for (config, role), weight in zip(plan.members, weights, strict=False)
    ]
    reach = plan.given.get("ensemble_attention_reach", reach)
    return MembersConfig("ensemble", plan.config.model.copy, tuple(members[k] for k in numbers), reach)


def _lengths(plan: Plan, data: TrainingData, parent: Description | None) -> LengthConfig:
    config, longest = plan.config, data.max_seq_len[0]
    if parent and not config.data.corpus.max_seq_len[0]:
        longest = max(longest, parent.lengths.max_input_tokens)
    if config.model.writes_labels:
        longest = min(longest, _LONGEST_LABELLED)
    with_eos = parent.lengths.source_with_eos if parent else True
    if data.codec.vector_size:  # --max-seq-len does not apply
        longest = int(data.corpus.source.lengths.max())
        with_eos = config.model.marks_end_of_vectors
    positions = longest + with_eos
    if parent and parent.longest_source and any(member.config.model.has_fixed_positions for member in plan.members):
        positions = parent.lengths.source_positions
        require(
            longest <= parent.longest_source,
            f"the model's location attention takes {parent.longest_source} source tokens",
            "lower --max-seq-len",
        )
    mean, deviation = data.corpus.length_ratio(with_eos)
    before = parent.lengths if parent else LengthConfig()  # a tuned model can still write what its parent could
    return LengthConfig(
        source_with_eos=with_eos,
        max_input_tokens=longest,
        source_positions=positions,
        length_ratio_mean=mean,
        length_ratio_std=deviation,
        length_ratio_max=max(before.length_ratio_max, data.corpus.largest_length_ratio(with_eos)),
        longest_target=max(before.longest_target, int(data.corpus.target.marked_lengths().max())),
    )


def describe_model(plan: Plan, data: TrainingData, parent: Description | None) -> Description:
    model = ensemble_of(plan, range(len(plan.members)), data, parent) if plan.is_ensemble else plan.config.model
    profile = measured_profile(data.corpus, data.codec, parent.profile if parent else None, plan.reads_lines)
    return Description(model, _lengths(plan, data, parent), data.codec, profile)


def _drawn(description: Description, plan: Plan, number: int, seed: int | None) -> Network:
    network = description.build()
    if seed is not None:
        seed_torch(seed, 0)
        network.initialize(plan.members[number].config.init)
    return network


def initial_models(
    plan: Plan, description: Description, parent: Description | None, seed: int | None, reads_params: bool
) -> list[Model]:
    """Returns each member's model, on the CPU. Without a seed the weights are left empty, for a stored state."""
    config = plan.config
    bare = Description(description.model, description.lengths, description.codec, description.profile)
    descriptions = [replace(bare, model=member.config.model) for member in plan.members]
    if not plan.is_ensemble:
        networks = [_drawn(description, plan, 0, seed)]
        descriptions = [description]
        if seed is not None and reads_params and config.tuning.params:
            finetune.load_initial_weights(networks[0], config, parent, config.extends_vocab and parent is not None)
    elif parent:
        with one_thread():
            whole = _drawn(replace(bare, model=parent.model), plan, 0, seed)
        finetune.load_initial_weights(whole, config, parent, config.extends_vocab)
        networks = [network for network in whole.get_submodule("members").children() if isinstance(network, Network)]
    else:
        with one_thread():  # so that the weights do not depend on the number of cores
            networks = [_drawn(own, plan, k, member_seed(seed or 0, 1, k)) for k, own in enumerate(descriptions)]
    for member, network in zip(plan.members, networks, strict=False):
        if not member.config.model.is_counted:
            finetune.freeze(network, member.config.tuning, only_lhuc=bool(plan.given.get("lhuc")))
        elif parent and parent.known.is_complete:  # its old rows are counted again
            network.initialize(member.config.init)
    return list(map(Model, descriptions, networks))
