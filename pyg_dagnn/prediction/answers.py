"""A model's predictions for a table's nodes, none of which sees its own label."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_dagnn.prediction import drift, scores, target
from pyg_dagnn.prediction.problem import Problem
from pyg_dagnn.training.classifier import Classifier

FOLDS = 4  # as in training, which hides a quarter of the labels


def who_answers(classifier: Classifier, problem: Problem) -> Classifier:
    """Without labels, the best model that needs none. The problem's warnings say so."""
    if not classifier.takes_labels:
        return classifier
    share = _known(problem.data).double().mean().item()
    doubts = drift.of_labels(share, classifier.schema)
    spare = classifier.without_labels
    if not doubts or spare is None:
        problem.warnings.extend(doubts)
        return classifier
    score = classifier.report['scores']['val_score']
    problem.warnings.append(
        f'{"few" if share else "no"} nodes have a known label, so the best model that '
        f'needs none answers: {spare.report["model"]}. Its validation score is '
        f'{spare.report["val_score"]:.3f}, against {score:.3f} with labels'
    )
    return spare


def predictions(classifier: Classifier, data: Data) -> pd.DataFrame:
    """In the order of the nodes, with classes as text."""
    schema, out = classifier.schema, outputs(classifier, data)
    if schema.target is not None:
        return pd.DataFrame({'value': target.decode(out, schema)})
    guess, names = scores.classes(out, schema), schema.class_names
    columns = {
        'label': [names[n] for n in guess],
        'probability': out[range(len(out)), guess],
    }
    return pd.DataFrame(columns | {f'probability_{n}': p for n, p in zip(names, out.T)})


def outputs(classifier: Classifier, data: Data) -> np.ndarray:
    known = _known(data)
    out = classifier.outputs(data, known)
    for hidden in _groups(data) if classifier.takes_labels else ():
        if hidden.any():
            rows = hidden.numpy()
            out[rows] = classifier.outputs(data, known & ~hidden)[rows]
    return out


def shown_to(node: int, data: Data) -> Tensor:
    """The nodes whose labels go into this one's prediction."""
    known = _known(data)
    return next((known & ~group for group in _groups(data) if group[node]), known)


def _groups(data: Data) -> list[Tensor]:
    """Nodes that see none of each other's labels: those held out, and each fold."""
    known = _known(data)
    held = (
        data.val_mask | data.test_mask
        if 'val_mask' in data
        else torch.zeros_like(known)
    )
    folds = torch.randint(
        FOLDS, known.shape, generator=torch.Generator().manual_seed(0)
    )
    return [held, *(known & ~held & (folds == fold) for fold in range(FOLDS))]


def _known(data: Data) -> Tensor:
    if data.y is None:
        return torch.zeros(data.num_nodes, dtype=torch.bool)
    return target.labelled(data.y)
