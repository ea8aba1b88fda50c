"""Rescores finished hypotheses for models whose steps only find candidates, and adds calibrated probabilities."""

from collections.abc import Sequence

import numpy as np
import torch

from s2s.config.search import SearchConfig
from s2s.data.batches import padded_targets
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
def _rescored(
    ensemble: Ensemble, tasks: Sequence[Task], found: Sequence[SearchResult], owners: np.ndarray
) -> np.ndarray:
    """Returns the log-probabilities of finished hypotheses. `owners` maps them to their tasks."""
    (source,), device = ensemble.batches([task.source for task in tasks]), ensemble.device
    target = padded_targets([own.ids for own in found]).to(device)
    searched = torch.tensor([-own.nll for own in found], device=device)
    logprobs = ensemble.predictors[0].rescore(source.to(device), torch.from_numpy(owners).to(device), target, searched)
    return logprobs.double().cpu().numpy()


def ranked(ensemble: Ensemble, tasks: Sequence[Task], beams: Beams, config: SearchConfig, count: int) -> Beams:
    """Rescores beams, and returns the best `count` of each, with probabilities if the model is calibrated.

    Phrases, a list or sampling keep competitors out of a beam, so its hypotheses then get no probability.
    """
    sizes, found = np.array(list(map(len, beams))), [own for beam in beams for own in beam]
    filled = np.arange(sizes.max()) < sizes[:, None]
    costs, nll, finished = np.full(filled.shape, np.inf), np.full(filled.shape, np.inf), filled.copy()
    costs[filled], nll[filled] = [own.cost for own in found], [own.nll for own in found]
    finished[filled] = [own.finished for own in found]
    if finished.any() and ensemble.predictors[0].rescores:
        owners, found = np.nonzero(finished)[0], [own for own in found if own.finished]
        nll[finished] = -_rescored(ensemble, tasks, found, owners)
        lengths, expected = (
            np.array([len(own.ids) for own in found]),
            np.array([task.expected_length for task in tasks]),
        )
        costs[finished] = final_cost(nll[finished], lengths, expected[owners], config.cost)

    calibration, probabilities = ensemble.models[0].description.calibration, np.full(filled.shape, None)
    if calibration and config.can_be_calibrated:
        is_free = np.array([not (task.rules or task.allowed) for task in tasks])
        probabilities[is_free] = calibration.probabilities(np.where(finished, -nll, -np.inf)[is_free])
    order = costs.argsort(1, kind="stable")[:, :count]
    values = (np.take_along_axis(part, order, 1).tolist() for part in (costs, nll, probabilities))
    return [
        [
            beam[rank]._replace(cost=cost, nll=own_nll, probability=probability)
            for rank, cost, own_nll, probability in zip(*row, strict=True)
            if rank < len(beam)
        ]
        for beam, *row in zip(beams, order.tolist(), *values, strict=True)
    ]
