"""How good a model's outputs are on held-out nodes."""

from typing import Any

import numpy as np
from sklearn import metrics
from torch_geometric.data import Data

from pyg_dagnn.training.classifier import Schema

Scores = dict[str, Any]


def validation_score(out: np.ndarray, data: Data, schema: Schema) -> float:
    """`out` is [N, classes] probabilities, or [N, 1] standardised values."""
    y, out = _part(out, data, data.val_mask)
    if schema.target is not None:
        return float(1 - np.mean((out[:, 0] - y) ** 2) / (y.var() or 1))
    if out.shape[1] == 2 and len({*y}) == 2:
        return float(metrics.roc_auc_score(y, out[:, 1]))
    return float(np.mean(out.argmax(1) == y))


def decide(out: np.ndarray, data: Data, schema: Schema) -> None:
    """Of two classes, set the positive one, and the threshold of the best macro-F1."""
    names = [name.casefold() for name in schema.class_names]
    if len(names) != 2:
        return
    rarer = int(data.y[data.train_mask].bincount(minlength=2).argmin())
    schema.positive = 1 if names[1] in ('1', '1.0', 'true', 'yes') else rarer
    y, out = _part(out, data, data.val_mask)
    p, positive = out[:, schema.positive], y == schema.positive
    if positive.all() or not positive.any():
        return
    levels = np.unique(p)
    cuts = np.append((levels[1:] + levels[:-1]) / 2, 0.5)
    misses, rejected = (
        np.sort(p[m]).searchsorted(cuts, 'right') for m in (positive, ~positive)
    )
    hits = positive.sum() - misses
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
    scores: Scores = {'val_score': validation_score(out, data, schema)}
    y, held = _part(
        out, data, data.test_mask if data.test_mask.any() else data.val_mask
    )
    if schema.target is not None:
        error = held[:, 0] - y
        return scores | {
            'r2': float(1 - np.mean(error**2) / (y.var() or 1)),
            'mae': float(np.abs(error).mean() * schema.target[1]),
        }
    guess, (val_y, val) = classes(held, schema), _part(out, data, data.val_mask)
    scores |= {
        'test_accuracy': float(np.mean(guess == y)),
        'val_accuracy': float(np.mean(classes(val, schema) == val_y)),
        'macro_f1': float(metrics.f1_score(y, guess, average='macro')),
        'majority_accuracy': float(
            np.mean(y == int(data.y[data.train_mask].mode()[0]))
        ),
        'recall': {
            schema.class_names[c]: float(np.mean(guess[y == c] == c))
            for c in np.unique(y)
        },
    }
    if held.shape[1] == 2 and len({*y}) == 2:
        pair = y == schema.positive, held[:, schema.positive]
        scores['roc_auc'] = float(metrics.roc_auc_score(*pair))
        scores['average_precision'] = float(metrics.average_precision_score(*pair))
    return scores


def _part(out: np.ndarray, data: Data, mask: Any) -> tuple[np.ndarray, np.ndarray]:
    return data.y[mask].cpu().numpy(), out[mask.cpu().numpy()]
