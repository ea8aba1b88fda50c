"""Rescores finished hypotheses for models whose steps only find candidates, and adds calibrated probabilities."""

from collections.abc import Sequence

import numpy as np
import torch

from s2s.config.search import SearchConfig
from s2s.data.vocab import PAD
from s2s.model.ensemble import Ensemble
from s2s.search.final_beams import FinalBeams
from s2s.search.penalties import final_cost
from s2s.search.task import SearchResult, Task


def needs_ranking(ensemble: Ensemble, config: SearchConfig) -> bool:
    """Returns whether to rescore or calibrate. Several models, or a temperature, rank by step scores only."""
    if len(ensemble.models) > 1 or config.cost.softmax_temperature:
        return False
    return ensemble.predictors[0].rescores or ensemble.models[0].description.calibration is not None


@torch.inference_mode()
def _rescored(ensemble: Ensemble, tasks: Sequence[Task], beams: FinalBeams, config: SearchConfig) -> FinalBeams:
    """Gives the finished hypotheses the scores of all members."""
    (source,), finished = ensemble.batches([task.source for task in tasks]), beams.finished
    owners, tokens = np.nonzero(finished)[0], beams.tokens[finished]
    target = np.ascontiguousarray(tokens[:, (tokens != PAD).any(0)].T)
    arguments = (torch.from_numpy(x).to(ensemble.device) for x in (owners, target, -beams.nll[finished].astype("f4")))
    costs, nll = beams.costs.astype(float), beams.nll.astype(float)
    nll[finished] = -ensemble.predictors[0].rescore(source.to(ensemble.device), *arguments).cpu().numpy()
    expected = np.array([task.expected_length for task in tasks])[owners]
    costs[finished] = final_cost(nll[finished], beams.lengths[finished], expected, config.cost)
    return beams._replace(costs=costs, nll=nll)


def ranked(
    ensemble: Ensemble, tasks: Sequence[Task], beams: FinalBeams, config: SearchConfig, count: int
) -> list[list[SearchResult]]:
    """Rescores beams, and returns the best `count` of each, with probabilities if the model is calibrated.

    Phrases, a list or sampling keep competitors out of a beam, so its hypotheses then get no probability.
    """
    if beams.finished.any() and ensemble.predictors[0].rescores:
        beams = _rescored(ensemble, tasks, beams, config)
    calibration, probabilities = ensemble.models[0].description.calibration, np.full(beams.costs.shape, None)
    if calibration and config.can_be_calibrated(calibration.is_relative):
        is_free = np.array([not (task.rules or task.allowed) for task in tasks])
        logprobs = np.where(beams.finished, -beams.nll.astype(float), -np.inf)
        probabilities[is_free] = calibration.probabilities(logprobs[is_free])
    return beams.results(count, probabilities)
