"""How good a model's outputs are on held-out nodes, and how sure that is."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats
from torch import Tensor
from torch_geometric.data import Data

from pyg_dagnn.prediction import target
from pyg_dagnn.training.schema import Schema

Scores = dict[str, Any]
Measure = Callable[[np.ndarray], float]  # of how many times each node counts
RESAMPLES = 200
CONFIDENCE = 0.95
_POSITIVE = ('1', '1.0', 'true', 'yes')


def validation_score(out: np.ndarray, data: Data, schema: Schema) -> float:
    """`out` is [N, classes] probabilities, or [N, 1] values on the learned scale."""
    y, out = _part(out, data, data.val_mask)
    once = np.ones(len(y))
    if schema.target is not None:
        return _r2(y, out[:, 0])(once)
    if out.shape[1] == 2 and len({*y}) == 2:
        return _Ranking(y == 1, out[:, 1]).roc_auc(once)
    return float(np.mean(out.argmax(1) == y))


def decide(out: np.ndarray, data: Data, schema: Schema) -> None:
    """Settle how outputs become answers.

    Amounts get their bounds. Of two classes, one is positive, and is predicted above
    the threshold with the best macro-F1 on the validation nodes.
    """
    if schema.target is not None:
        schema.bounds = target.bounds(_amounts(data, data.train_mask), schema)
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


def classes(out: np.ndarray, schema: Schema) -> np.ndarray:
    if out.shape[1] != 2:
        return out.argmax(1)
    above = out[:, schema.positive] > schema.threshold
    return np.where(above, schema.positive, 1 - schema.positive)


def held_out_scores(out: np.ndarray, data: Data, schema: Schema) -> Scores:
    """On the test nodes, or on the validation nodes if no test node has a label."""
    held = data.test_mask if data.test_mask.any() else data.val_mask
    scores: Scores = {'val_score': validation_score(out, data, schema)}
    y, outputs = _part(out, data, held)
    if schema.target is not None:
        amounts = _amounts(data, held)
        median = np.median(_amounts(data, data.train_mask))
        guess = target.decode(outputs, schema)
        measures = {
            'r2': _r2(amounts, guess),
            'mae': _mean(np.abs(guess - amounts)),
            'median_mae': _mean(np.abs(median - amounts)),
        }
        return scores | _with_intervals(measures, len(y))

    guess = classes(outputs, schema)
    majority = int(data.y[data.train_mask].bincount().argmax())
    measures = {'macro_f1': _macro_f1(y, guess)}
    if outputs.shape[1] == 2 and len({*y}) == 2:
        ranking = _Ranking(y == schema.positive, outputs[:, schema.positive])
        measures['roc_auc'] = ranking.roc_auc
        measures['average_precision'] = ranking.average_precision
    scores |= _with_intervals(measures, len(y))
    for name, right in (
        ('test_accuracy', guess == y),
        ('majority_accuracy', y == majority),
    ):
        scores[name] = float(right.mean())
        scores['intervals'][name] = _wilson(right)
    val_y, val = _part(out, data, data.val_mask)
    scores['val_accuracy'] = float(np.mean(classes(val, schema) == val_y))
    hits, sizes = np.bincount(y, guess == y), np.bincount(y)
    scores['recall'] = {
        schema.class_names[c]: float(hits[c] / sizes[c]) for c in np.flatnonzero(sizes)
    }
    return scores


def _with_intervals(measures: dict[str, Measure], size: int) -> Scores:
    """Each score, and its interval from drawing the nodes again with replacement."""
    random = np.random.default_rng(0)
    draws: dict[str, list[float]] = {name: [] for name in measures}
    for _ in range(RESAMPLES):
        counts = np.bincount(random.integers(size, size=size), minlength=size)
        for name, measure in measures.items():
            with np.errstate(
                invalid='ignore', divide='ignore'
            ):  # one class may be gone
                draws[name].append(measure(counts))
    ends = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    intervals = {name: np.nanquantile(draws[name], ends).tolist() for name in draws}
    scores = {name: measure(np.ones(size)) for name, measure in measures.items()}
    return scores | {'intervals': intervals}


def _wilson(right: np.ndarray) -> list[float]:
    """Unlike resampling, this leaves a doubt after a few nodes, all of them right."""
    test = scipy.stats.binomtest(int(right.sum()), len(right))
    return [*map(float, test.proportion_ci(CONFIDENCE, 'wilson'))]


# scikit-learn's scores, with what resampling repeats done once.


def _mean(values: np.ndarray) -> Measure:
    return lambda counts: float(np.sum(values * (counts / counts.sum())))


def _r2(y: np.ndarray, guess: np.ndarray) -> Measure:
    size = np.abs(y).max() or 1  # whose square may overflow
    y, errors = y / size, np.square(guess / size - y / size)

    def measure(counts: np.ndarray) -> float:
        variance = _mean(np.square(y - _mean(y)(counts)))(counts)
        return 1 - _mean(errors)(counts) / (variance or 1)

    return measure


def _macro_f1(y: np.ndarray, guess: np.ndarray) -> Measure:
    size = max(y.max(), guess.max()) + 1

    def measure(counts: np.ndarray) -> float:
        hits = np.bincount(y, counts * (guess == y), size)
        both = np.bincount(y, counts, size) + np.bincount(guess, counts, size)
        return float(np.mean(2 * hits[both > 0] / both[both > 0]))

    return measure


class _Ranking:
    def __init__(self, positive: np.ndarray, p: np.ndarray) -> None:
        self.positive = positive
        _, self.rank = np.unique(-p, return_inverse=True)  # ties share one

    def roc_auc(self, counts: np.ndarray) -> float:
        hits, misses = self._by_rank(counts)
        ahead = hits.cumsum() - hits / 2
        return float(np.sum(misses * ahead) / (hits.sum() * misses.sum()))

    def average_precision(self, counts: np.ndarray) -> float:
        hits, misses = self._by_rank(counts)
        precision = hits.cumsum() / (hits + misses).cumsum().clip(1)
        return float(np.sum(hits * precision) / hits.sum())

    def _by_rank(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hits = np.bincount(self.rank, counts * self.positive)
        return hits, np.bincount(self.rank, counts) - hits


def _part(out: np.ndarray, data: Data, mask: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return data.y[mask].cpu().numpy(), out[mask.cpu().numpy()]


def _amounts(data: Data, mask: Tensor) -> np.ndarray:
    return data.amounts[mask.cpu().numpy()]
