"""How good a model's outputs are on held-out nodes, and how sure that is."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
from sklearn import config_context, metrics
from torch import Tensor
from torch_geometric.data import Data

from pyg_dagnn.prediction import target
from pyg_dagnn.training.schema import Schema

Scores = dict[str, Any]
Score = Callable[[np.ndarray, np.ndarray], float]
RESAMPLES = 200
CONFIDENCE = 0.95
_POSITIVE = ('1', '1.0', 'true', 'yes')


class Measure(NamedTuple):
    score: Score
    truth: np.ndarray
    guess: np.ndarray

    def of(self, nodes: np.ndarray | slice) -> float:
        return float(self.score(self.truth[nodes], self.guess[nodes]))


def validation_score(out: np.ndarray, data: Data, schema: Schema) -> float:
    """`out` is [N, classes] probabilities, or [N, 1] values on the learned scale."""
    y, out = _part(out, data, data.val_mask)
    if schema.target is not None:
        return _r2(y, out[:, 0])
    if out.shape[1] == 2 and len({*y}) == 2:
        return float(metrics.roc_auc_score(y, np.nan_to_num(out[:, 1])))
    return float(np.mean(out.argmax(1) == y))


def decide(out: np.ndarray, data: Data, schema: Schema) -> None:
    """Settle how outputs become answers.

    Amounts get their bounds. Of two classes, one is positive, and is predicted above
    the threshold with the best macro-F1 on the validation nodes.
    """
    set_bounds(data, schema)
    if len(schema.class_names) != 2:
        return
    named = [name.casefold() in _POSITIVE for name in schema.class_names]
    rarer = int(data.y[data.train_mask].bincount(minlength=2).argmin())
    schema.positive = named.index(True) if sum(named) == 1 else rarer
    y, out = _part(out, data, data.val_mask)
    p, positive = out[:, schema.positive], y == schema.positive
    if positive.all() or not positive.any():
        return
    levels = np.unique(p)
    cuts = np.append((levels[1:] + levels[:-1]) / 2, 0.5)
    hits = positive.sum() - np.sort(p[positive]).searchsorted(cuts, 'right')
    rejected = np.sort(p[~positive]).searchsorted(cuts, 'right')
    wrong = len(y) - hits - rejected
    f1 = hits / (2 * hits + wrong) + rejected / (2 * rejected + wrong)
    schema.threshold = float(min(cuts[f1 == f1.max()], key=lambda cut: abs(cut - 0.5)))


def set_bounds(data: Data, schema: Schema) -> None:
    if schema.target is not None:
        schema.bounds = target.bounds(_amounts(data, data.train_mask), schema)


def classes(out: np.ndarray, schema: Schema) -> np.ndarray:
    if out.shape[1] != 2:
        return out.argmax(1)
    above = out[:, schema.positive] > schema.threshold
    return np.where(above, schema.positive, 1 - schema.positive)


def held_out_scores(out: np.ndarray, data: Data, schema: Schema) -> Scores:
    """On the test nodes, or on the validation nodes if no test node has a label."""
    tested = bool(data.test_mask.any())
    held = data.test_mask if tested else data.val_mask
    scores: Scores = {'scored_on': 'test' if tested else 'validation'}
    scores['val_score'] = validation_score(out, data, schema)
    y, outputs = _part(out, data, held)
    if schema.target is not None:
        amounts = _amounts(data, held)
        median = np.median(_amounts(data, data.train_mask))
        guess = target.decode(outputs, schema)
        mae = metrics.mean_absolute_error
        measures = {
            'r2': Measure(_r2, amounts, guess),
            'mae': Measure(mae, amounts, guess),
            'median_mae': Measure(mae, amounts, np.full_like(amounts, median)),
        }
        return scores | _with_intervals(measures, len(y))

    guess = classes(outputs, schema)
    majority = int(data.y[data.train_mask].bincount().argmax())
    measures = {
        'macro_f1': Measure(partial(metrics.f1_score, average='macro'), y, guess)
    }
    if outputs.shape[1] == 2 and len({*y}) == 2:
        ranking = y == schema.positive, outputs[:, schema.positive]
        for name in 'roc_auc', 'average_precision':
            score = partial(_of_two_classes, getattr(metrics, f'{name}_score'))
            measures[name] = Measure(score, *ranking)
    scores |= _with_intervals(measures, len(y))
    val_y, val = _part(out, data, data.val_mask)
    rights = {'val_accuracy': classes(val, schema) == val_y}
    rights['majority_accuracy'] = y == majority
    if tested:
        rights['test_accuracy'] = guess == y
    for name, right in rights.items():
        scores[name] = float(right.mean())
        scores['intervals'][name] = _wilson(right)
    hits, sizes = np.bincount(y, guess == y), np.bincount(y)
    scores['recall'] = {
        schema.class_names[c]: float(hits[c] / sizes[c]) for c in np.flatnonzero(sizes)
    }
    return scores


def _with_intervals(measures: dict[str, Measure], size: int) -> Scores:
    """Each score, and its interval from drawing the nodes again with replacement."""
    random = np.random.default_rng(0)
    draws: dict[str, list[float]] = {name: [] for name in measures}
    with config_context(assume_finite=True, skip_parameter_validation=True):
        scores = {name: measure.of(slice(None)) for name, measure in measures.items()}
        for _ in range(RESAMPLES):
            nodes = random.integers(size, size=size)
            for name, measure in measures.items():
                draws[name].append(measure.of(nodes))
    ends = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    intervals = {name: np.nanquantile(draws[name], ends).tolist() for name in draws}
    return scores | {'intervals': intervals}


def _wilson(right: np.ndarray) -> list[float]:
    """Unlike resampling, this leaves a doubt after a few nodes, all of them right."""
    test = scipy.stats.binomtest(int(right.sum()), len(right))
    return [*map(float, test.proportion_ci(CONFIDENCE, 'wilson'))]


def _r2(y: np.ndarray, guess: np.ndarray) -> float:
    size = np.abs(y).max() or 1  # whose square may overflow
    if len(y) < 2 or not np.isfinite(guess).all():  # where scikit-learn has no answer
        return float(1 - np.square(guess / size - y / size).mean())
    return float(metrics.r2_score(y / size, guess / size))


def _of_two_classes(score: Score, positive: np.ndarray, p: np.ndarray) -> float:
    """A resample may have lost one of them."""
    return score(positive, p) if 0 < positive.sum() < len(positive) else np.nan


def _part(out: np.ndarray, data: Data, mask: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return data.y[mask].cpu().numpy(), out[mask.cpu().numpy()]


def _amounts(data: Data, mask: Tensor) -> np.ndarray:
    return data.amounts[mask.cpu().numpy()]
