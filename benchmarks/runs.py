"""One seeded training run, as the accuracy benchmarks make it."""

import argparse
import functools
import statistics
from collections.abc import Callable, Iterable

import torch
from torch.nn import Module
from torch_geometric.data import Data

from benchmarks.harness import Row
from pyg_dagnn import TrainConfig, fit
from pyg_dagnn.data import load_dataset
from pyg_dagnn.data.datasets import PLANETOID

dataset = functools.cache(load_dataset)


def options(
    description: str | None, names: tuple[str, ...] = PLANETOID
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument('--device', default='cpu')
    parser.add_argument('--datasets', nargs='+', default=names, choices=names)
    return parser


def train(
    build: Callable[[int, int], Module],
    data: Data,
    config: TrainConfig,
    seed: int,
    device: str,
) -> tuple[Module, Row]:
    torch.manual_seed(seed)
    model = build(data.num_features, int(data.y.max()) + 1).to(device)
    result = fit(model, data if device == 'cpu' else data.clone().to(device), config)
    scores = {'val': 100 * result.val_accuracy, 'test': 100 * result.test_accuracy}
    return model, scores | {'device': device}


def mean(rows: Iterable[Row], column: str = 'test') -> float:
    return statistics.fmean(float(row[column]) for row in rows)


def spread(rows: list[Row]) -> str:
    values = [float(row['test']) for row in rows]
    return f'{statistics.fmean(values):.1f} ± {statistics.pstdev(values):.1f}'
