"""Rescores finished hypotheses for models whose steps only find candidates, and adds calibrated probabilities."""

from collections.abc import Sequence

import numpy as np
import torch

from s2s.config.search import SearchConfig
from s2s.data.batches import padded_targets
from s2s.model.description import Calibration
from s2s.model.ensemble import Ensemble
from s2s.search.penalties import final_cost
from s2s.search.task import SearchResult, Task

Beams = list[list[SearchResult]]  # for each task


def needs_ranking(ensemble: Ensemble, config: SearchConfig) -> bool:
    """Returns whether to rescore or calibrate. Several models, or a temperature, rank by step scores only."""
    if len(ensemble.models) > 1 or config.cost.softmax_temperature:
        return False
    return ensemble.predictors[0].rescores or ensemble.models[0].description.calibration is not None


@torch.inference_mode()
def rescored(ensemble: Ensemble, tasks: Sequence[Task], beams: Beams, config: SearchConfig) -> Beams:
    places = [(k, rank) for k, beam in enumerate(beams) for rank, found in enumerate(beam) if found.finished]
    if not (places and ensemble.predictors[0].rescores):
        return beams
    candidates, device = [beams[k][rank] for k, rank in places], ensemble.device
    (source,) = ensemble.batches([task.source for task in tasks])
    owners = torch.tensor([k for k, _ in places], device=device)
    target = padded_targets([found.ids for found in candidates]).to(device)
    searched = torch.tensor([-found.nll for found in candidates], device=device)
    logprobs = ensemble.predictors[0].rescore(source.to(device), owners, target, searched).tolist()
    for (k, rank), found, logprob in zip(places, candidates, logprobs, strict=True):
        cost = final_cost(-logprob, len(found.ids), tasks[k].expected_length, config.cost)
        beams[k][rank] = found._replace(nll=-logprob, cost=float(cost))
    return [sorted(beam, key=lambda found: found.cost) for beam in beams]


def _with_probabilities(beam: list[SearchResult], calibration: Calibration) -> list[SearchResult]:
    probs = calibration.probabilities(np.array([-found.nll if found.finished else -np.inf for found in beam]))
    return [found._replace(probability=prob) for found, prob in zip(beam, probs.tolist(), strict=True)]


def ranked(ensemble: Ensemble, tasks: Sequence[Task], beams: Beams, config: SearchConfig) -> Beams:
    """Rescores beams and adds probabilities, unless phrases, a list or sampling keep competitors out of a beam."""
    beams, calibration = rescored(ensemble, tasks, beams, config), ensemble.models[0].description.calibration
    if calibration is None or not config.can_be_calibrated:
        return beams
    pairs = zip(tasks, beams, strict=True)
    return [beam if task.rules or task.allowed else _with_probabilities(beam, calibration) for task, beam in pairs]
