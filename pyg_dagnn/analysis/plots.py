"""Each plot draws on the matplotlib axes that it is given, or on new ones."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_dagnn.data.messages import short
from pyg_dagnn.training import FitResult

MAX_POINTS = 5000  # t-SNE slows down, and more dots show nothing new
MAX_LEGEND = 20


def plot_gates(gates: Tensor, ax: Any = None) -> Any:
    """The spread of the nodes' gates at each hop, from `DAGNNProp.hop_weights`."""
    if gates.dim() != 2:
        raise ValueError(f'gates must have shape [N, K + 1], got {list(gates.shape)}.')
    ax = ax or _new_axes()
    low, middle, high = np.percentile(gates.float().numpy(force=True), [10, 50, 90], 0)
    hops = np.arange(len(middle))
    ax.fill_between(hops, low, high, alpha=0.25, label='middle 80% of nodes')
    ax.plot(hops, middle, marker='o' if len(hops) <= 32 else None, label='median')
    ax.set(xlabel='hop', ylabel='gate', title='Learned gate by hop')
    ax.locator_params(axis='x', integer=True)
    ax.legend(frameon=False)
    return ax


def plot_history(result: FitResult, ax: Any = None, score: str = 'accuracy') -> Any:
    """The losses and the validation accuracy by epoch, with the best epoch marked."""
    ax = ax or _new_axes()
    train_loss, val_loss, accuracy, _ = zip(*result.history)
    ax.plot(train_loss, linewidth=0.8, label='training loss')
    ax.plot(val_loss, label='validation loss')
    ax.axvline(result.best_epoch, color='grey', linestyle=':', label='epoch kept')
    ax.set(xlabel='epoch', ylabel='loss', title='Training')
    right = ax.twinx()
    right.plot(accuracy, color='C2', linewidth=0.8, label=f'validation {score}')
    right.set(ylabel=score, ylim=(0, 1))
    right.legend(handles=[*ax.lines, *right.lines], frameon=False, loc='center right')
    return ax


def plot_importances(importances: Any, ax: Any = None) -> Any:
    """Bars for the Series that `NodePredictor.explain` gives."""
    ax = ax or _new_axes()
    ax.barh(range(len(importances)), importances.to_numpy())
    names = [short(name).replace('$', r'\$') for name in importances.index]
    ax.set_yticks(range(len(names)), names)
    ax.invert_yaxis()
    ax.set(xlabel='fall in validation score when shuffled', title='Importance')
    return ax


def plot_embedding(
    vectors: Tensor, labels: Sequence[str | None] | None = None, ax: Any = None
) -> Any:
    """A t-SNE map of up to 5,000 rows, coloured by label. None marks no label."""
    from sklearn.manifold import TSNE

    ax = ax or _new_axes()
    generator = torch.Generator().manual_seed(0)
    chosen = torch.randperm(len(vectors), generator=generator)[:MAX_POINTS].numpy()
    points = vectors.numpy(force=True)[chosen]
    if min(points.shape) > 2:
        perplexity = min(30, max(len(points) // 4, 1))
        points = TSNE(perplexity=perplexity, random_state=0).fit_transform(points)
    points = np.pad(points, ((0, 0), (0, 1)))[:, :2]

    names = np.array([(labels and labels[i]) or '' for i in chosen])
    size = min(30, 12_000 / len(points))
    ax.scatter(*points[names == ''].T, s=size, color='grey', linewidths=0)
    classes = sorted(set(names) - {''})
    colours = require_matplotlib().colormaps['tab10' if len(classes) <= 10 else 'tab20']
    dots = [
        ax.scatter(
            *points[names == name].T, s=size, color=colours(n % 20), linewidths=0
        )
        for n, name in enumerate(classes)
    ]
    if 0 < len(classes) <= MAX_LEGEND:
        texts = [name.replace('$', r'\$') for name in classes]  # no formulas
        ax.legend(
            dots, texts, frameon=False, loc='center left', bbox_to_anchor=(1, 0.5)
        )
    ax.set(xticks=[], yticks=[])
    return ax


def require_matplotlib() -> Any:
    if importlib.util.find_spec('matplotlib') is None:
        raise ModuleNotFoundError('Plots need matplotlib: pip install matplotlib')
    return importlib.import_module('matplotlib')


def _new_axes() -> Any:
    require_matplotlib()
    from matplotlib import pyplot

    return pyplot.subplots(layout='constrained')[1]
