import itertools

import pytest
import torch
from matplotlib.figure import Figure

from pyg_dagnn.analysis import plot_gates, plot_history, smoothing, smoothness
from pyg_dagnn.training import Epoch, FitResult


def test_smoothness_is_the_mean_over_pairs(monkeypatch):
    x = torch.randn(23, 4).double()
    pairs = itertools.combinations(x, 2)
    want = (
        torch.stack([(a / a.norm() - b / b.norm()).norm() / 2 for a, b in pairs])
        .mean()
        .item()
    )
    assert smoothness(x, samples=100_000) == pytest.approx(want, abs=0.003)
    monkeypatch.setattr(smoothing, 'BLOCK', 5)
    assert smoothness(x) == pytest.approx(want, rel=1e-12)


@pytest.mark.parametrize(
    'rows, want',
    [
        ([[1, 0], [9, 0]], 0),
        ([[1, 0], [-2, 0]], 1),
        ([[0, 0], [3, 4]], 0.5),
        ([[0, 0], [0, 0]], 0),
        ([[1, 2]], 0),
    ],
)
def test_smoothness_of_known_cases(rows, want):
    assert smoothness(torch.tensor(rows)) == pytest.approx(want)


def test_plots_show_their_data():
    gates = torch.tensor([[0.1, 0.5], [0.25, 0.75], [0.9, 0.8]])
    assert plot_gates(gates, Figure().subplots()).lines[0].get_ydata().tolist() == [
        0.25,
        0.75,
    ]
    result = FitResult([Epoch(3, 4, 0, 0), Epoch(1, 2, 0, 0)], best_epoch=1)
    train, val, kept = plot_history(result, Figure().subplots()).lines
    assert [list(train.get_ydata()), list(val.get_ydata()), kept.get_xdata()[0]] == [
        [3, 1],
        [4, 2],
        1,
    ]
