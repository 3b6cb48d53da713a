"""The usual test of an embedding: how well a linear classifier does on it."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class F1(NamedTuple):
    micro: float  # the accuracy, if each node has one label
    macro: float


def score(
    vectors: Tensor, labels: Tensor, share: float = 0.5, splits: int = 5, seed: int = 0
) -> F1:
    """The mean F1 of one-vs-rest logistic regression over random splits.

    A test node is given its k likeliest labels, where k is how many it has.

    Args:
        vectors: [N, dim].
        labels: Class numbers [N], with -1 for none, or booleans [N, classes].
        share: The part of the labelled nodes to train on.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score
    from sklearn.multiclass import OneVsRestClassifier

    if len(labels) != len(vectors):
        raise ValueError(f'There are {len(vectors)} vectors but {len(labels)} labels.')
    if labels.dim() == 1:
        labels = labels[:, None] == labels[labels >= 0].unique()
    labelled = labels.to(torch.bool).any(1)
    x, y = (
        vectors.numpy(force=True)[labelled.cpu()],
        labels[labelled].bool().numpy(force=True),
    )
    cut = round(share * len(y))
    if not 0 < cut < len(y) or y.shape[1] < 2 or splits < 1:
        raise ValueError(
            f'Cannot score {splits} splits with a share of {share} of {len(y)} '
            f'labelled nodes in {y.shape[1]} classes. It takes two classes, and a '
            'node on each side.'
        )

    random, results = np.random.default_rng(seed), []
    for _ in range(splits):
        train, test = np.split(random.permutation(len(y)), [cut])
        model = OneVsRestClassifier(
            LogisticRegression(solver='liblinear', random_state=0)
        )
        with warnings.catch_warnings():
            warnings.filterwarnings(
                'ignore', 'Label .* is present in all'
            )  # or in none
            odds = model.fit(x[train], y[train]).predict_proba(x[test])
        guess = (-odds).argsort(1).argsort(1) < y[test].sum(1, keepdims=True)
        results.append(
            [f1_score(y[test], guess, average=a, zero_division=0) for a in F1._fields]
        )
    return F1(*np.mean(results, 0).tolist())
