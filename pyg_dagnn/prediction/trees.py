"""Grows `BoostedTrees` with scikit-learn, and keeps them as tensors."""

import copy
import time
from typing import TypeAlias

import numpy as np
import torch
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch_geometric.data import Data

from pyg_dagnn.nn.boosted_trees import BoostedTrees
from pyg_dagnn.prediction.features import to_matrix
from pyg_dagnn.prediction.target import of_any_classes
from pyg_dagnn.training import Epoch, FitResult, TrainConfig
from pyg_dagnn.training.objective import objective_of, shown

Booster: TypeAlias = HistGradientBoostingClassifier | HistGradientBoostingRegressor
MAX_COLUMNS = 200  # the fullest; each costs a histogram at every fork
MIN_LEAF = 20  # nodes; smaller leaves learn the noise in the neighbours' means
MIN_LEAF_WITHOUT_GRAPH = 5
MAX_FEATURES = 0.5  # the share that a fork may choose from
FOLDS = 5
FIRST_ROUNDS = 4  # which show how long the others will take
BINNED_ROWS = 200_000
MIN_SAMPLED = 20  # on average, so that a sample has none once in 10^8 times
ABSENT = -30.0  # the logit of a class that has no training node


@torch.no_grad()
def grow(
    model: BoostedTrees, config: TrainConfig, data: Data, seed: int, deadline: float
) -> FitResult:
    """An epoch adds a tree for each output. Those up to the best epoch are kept."""
    data = copy.copy(data).cpu()
    train, val, y = (t.numpy() for t in (data.train_mask, data.val_mask, data.y))
    booster, X = _prepared(model, config, data, seed)
    result, rounds, start = (
        FitResult(),
        min(FIRST_ROUNDS, config.epochs),
        time.monotonic(),
    )
    while rounds > len(result.history):
        with _on_torchs_threads(), of_any_classes():
            booster.set_params(max_iter=rounds).fit(X[train], y[train])
            result = _validated(booster, X[val], y[val], model.out_channels)
        if rounds - result.best_epoch <= config.patience:
            pace = (time.monotonic() - start) / rounds
            affordable = rounds + (deadline - time.monotonic()) / pace
            rounds = int(
                min(rounds + max(rounds, config.patience), config.epochs, affordable)
            )
    _keep(model, booster, result.best_epoch + 1)
    return result


@torch.no_grad()
def grow_for(
    rounds: int, model: BoostedTrees, config: TrainConfig, data: Data, seed: int
) -> None:
    """Without validation nodes."""
    data = copy.copy(data).cpu()
    train = data.train_mask.numpy()
    booster, X = _prepared(model, config, data, seed)
    with _on_torchs_threads(), of_any_classes():
        booster.set_params(max_iter=rounds).fit(X[train], data.y.numpy()[train])
    _keep(model, booster, rounds)


def _on_torchs_threads() -> threadpool_limits:
    return threadpool_limits(torch.get_num_threads(), 'openmp')


def _prepared(
    model: BoostedTrees, config: TrainConfig, data: Data, seed: int
) -> tuple[Booster, np.ndarray]:
    """Choose the model's columns. Returns a booster without trees, and its input."""
    train = data.train_mask.numpy()
    filled = to_matrix(data.x)[train].getnnz(0)
    leaf = MIN_LEAF if model.K else MIN_LEAF_WITHOUT_GRAPH
    count = np.clip(np.sum(filled >= leaf), 1, MAX_COLUMNS)  # emptier ones make no fork
    model.columns = torch.tensor(np.argsort(-filled, kind='stable')[:count])
    X = _features(model, data, seed).numpy()
    # scikit-learn makes its bins from a sample, in which each column needs a number.
    needed = (
        1 if train.sum() <= BINNED_ROWS else MIN_SAMPLED * train.sum() / BINNED_ROWS
    )
    X[:, np.isfinite(X[train]).sum(0) < needed] = 0

    is_amount = data.y.is_floating_point()
    booster = (
        HistGradientBoostingRegressor if is_amount else HistGradientBoostingClassifier
    )(
        learning_rate=config.lr,
        max_features=MAX_FEATURES,
        min_samples_leaf=leaf,
        early_stopping=False,
        warm_start=True,
        random_state=seed % 2**32,
    )
    return booster, X


def _features(model: BoostedTrees, data: Data, seed: int) -> Tensor:
    """A training node sees the labels of the other folds, and so never its own."""
    graph = (data.edge_index, data.edge_weight)
    features = model.features(data.x, *graph)
    if not model.takes_labels:
        return features

    def near(known: Tensor) -> Tensor:
        return model.label_features(shown(data.y, known, model.out_channels), *graph)

    labels = near(data.train_mask)
    generator = torch.Generator().manual_seed(seed)
    folds = torch.randint(FOLDS, (len(labels),), generator=generator)
    for fold in range(FOLDS):
        hidden = data.train_mask & (folds == fold)
        labels[hidden] = near(data.train_mask & ~hidden)[hidden]
    return torch.cat([features, labels], 1)


def _validated(
    booster: Booster, X: np.ndarray, y: np.ndarray, outputs: int
) -> FitResult:
    labels, history = torch.from_numpy(y), []
    objective = objective_of(labels)
    is_amount = isinstance(booster, HistGradientBoostingRegressor)
    for raw in (
        booster.staged_predict(X) if is_amount else booster.staged_decision_function(X)
    ):
        out = torch.from_numpy(_as_ours(booster, outputs, raw.reshape(len(X), -1)))
        loss, score = objective.loss(out, labels), objective.score(out, labels)
        history.append(Epoch(np.nan, loss.item(), score.double().mean().item(), np.nan))
    return FitResult(history, int(np.argmin([epoch.val_loss for epoch in history])))


def _outputs(booster: Booster) -> np.ndarray:
    """The output that each of a round's trees adds to. Two classes share one tree."""
    if isinstance(booster, HistGradientBoostingRegressor):
        return np.zeros(1, int)
    classes = booster.classes_
    if len(classes) == 1:  # its tree scores a second class, which has no node
        return np.array([int(classes[0] == 0)])
    return classes[1:] if len(classes) == 2 else classes


def _as_ours(booster: Booster, outputs: int, raw: np.ndarray) -> np.ndarray:
    """scikit-learn's scores [rows, trees a round], as ours [rows, outputs]."""
    out = np.full((len(raw), outputs), ABSENT)
    out[:, getattr(booster, 'classes_', 0)] = 0
    out[:, _outputs(booster)] = raw
    return out


def _keep(model: BoostedTrees, booster: Booster, rounds: int) -> None:
    """scikit-learn has no public form of its trees but a pickle."""
    forks = [tree.nodes for trees in booster._predictors[:rounds] for tree in trees]
    sizes = [len(tree) for tree in forks]
    roots = np.cumsum(sizes) - sizes
    fork, first = np.concatenate(forks), np.repeat(roots, sizes)
    is_leaf = fork['is_leaf'] == 1
    left, right = first + fork['left'], first + fork['right']
    missing = np.where(fork['missing_go_to_left'], left, right)
    links = np.stack([fork['feature_idx'], left, right, missing], 1)
    links[is_leaf] = -1
    model.links = torch.tensor(links, dtype=torch.int32)
    model.numbers = torch.tensor(
        np.where(is_leaf, fork['value'], fork['num_threshold'])
    )
    outputs = np.tile(_outputs(booster), rounds)
    model.roots = torch.tensor(np.stack([roots, outputs], 1), dtype=torch.int32)
    start = booster._baseline_prediction.reshape(1, -1)
    model.bias = torch.tensor(_as_ours(booster, model.out_channels, start)[0])
