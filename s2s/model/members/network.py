"""The ensemble's network, which holds its members' networks and can train them jointly."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import nn

from s2s.backends.protocols import Loss
from s2s.backends.reference import Backend
from s2s.config.members import Member, MembersConfig
from s2s.config.model import InitConfig
from s2s.data.batches import Batch
from s2s.model.description import Description, build_network
from s2s.model.flipping import flipped_batch
from s2s.model.interface import Network, Sizes
from s2s.model.members.predictor import MembersPredictor, Weights
from s2s.model.recordings import Objective

if TYPE_CHECKING:
    from s2s.model.onnx_decoder import GraphInputs, OnnxDecoder


class MembersNetwork(Network):
    config: MembersConfig

    def __init__(self, config: MembersConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.members = nn.ModuleList(build_network(member.model, sizes) for member in config.ensemble_members)

    def each(self) -> list[tuple[Member, Network]]:
        """Returns each member with its network. The members' weights are normalised to sum to 1."""
        members, networks = self.config.ensemble_members, [net for net in self.members if isinstance(net, Network)]
        total = sum(member.weight for member in members)
        return [(m._replace(weight=m.weight / total), net) for m, net in zip(members, networks, strict=True)]

    def initialize(self, config: InitConfig) -> None:
        for _, network in self.each():
            network.initialize(config)

    def predictor(self, backend: Backend) -> MembersPredictor:
        members = [(member, network.predictor(backend)) for member, network in self.each()]
        longest_usual = self.config.ensemble_attention_reach + self.sizes.source_with_eos
        return MembersPredictor(
            members, Weights(torch.tensor(self.config.weights(), device=self.device), longest_usual)
        )

    def plain_loss(self, backend: Backend, batch: Batch, objective: Objective) -> Loss:
        """Returns the weighted mean of the members' losses."""
        losses = []
        for member, network in self.each():
            member_batch = flipped_batch(batch) if member.backward else batch
            loss = network.loss(backend, member_batch, objective)
            losses.append([member.weight * x for x in loss])
        return Loss(*(sum(rest, first) for first, *rest in zip(*losses, strict=True)))

    def onnx_decoder(self, inputs: "GraphInputs", beam_size: int, int8: bool) -> "OnnxDecoder":
        from s2s.model.members.onnx import GraphMembers
        from s2s.model.onnx_decoder import FlippedInputs

        flipped = FlippedInputs(inputs)
        members = [(m, net.onnx_decoder(flipped if m.backward else inputs, beam_size, int8)) for m, net in self.each()]
        return GraphMembers(inputs, members, self.config)


def join_members(description: Description, members: Sequence[Network]) -> MembersNetwork:
    """Builds an ensemble's network for inference from networks that were trained separately."""
    network = description.build()
    assert isinstance(network, MembersNetwork)
    network.members = nn.ModuleList(members)
    return network.requires_grad_(False)
