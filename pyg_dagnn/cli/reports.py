"""Scores, tables and pictures for the commands to show."""

import json
from argparse import Namespace
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import torch
from torch_geometric.data import Data

from pyg_dagnn.analysis import plot_gates, plot_history
from pyg_dagnn.data.output import atomic
from pyg_dagnn.nn import DAGNN
from pyg_dagnn.training import FitResult
from pyg_dagnn.training.presets import PUBLISHED
from pyg_dagnn.training.task import Task

Scores = dict[str, Any]
PICTURES = ('.png', '.svg', '.pdf', '.jpg', '.jpeg')


def summary(result: FitResult, seed: int) -> Scores:
    return {
        'seed': seed,
        'test_accuracy': result.test_accuracy,
        'val_accuracy': result.val_accuracy,
        'best_epoch': result.best_epoch,
    }


@torch.no_grad()
def scores(model: torch.nn.Module, data: Data, result: FitResult, seed: int) -> Scores:
    from sklearn.metrics import f1_score

    task = Task(model, data)
    truth, guess = data.y[task.test].cpu(), task.logits()[task.test].argmax(1).cpu()
    return summary(result, seed) | {'macro_f1': f1_score(truth, guess, average='macro')}


def print_training(
    args: Namespace,
    report: Scores,
    runs: list[Scores],
    mlp: list[Scores],
    held_out: int,
) -> None:
    paper = PUBLISHED.get((args.model, report['dataset'], report['split']))
    if args.json:
        report = (
            report
            | _means(runs)
            | {'model': args.model, 'runs': len(runs), 'each_run': runs}
        )
        if mlp:
            report['mlp'] = _means(mlp)
        if paper:
            report['paper_accuracy'] = round(float(paper.split()[0]) / 100, 3)
        return print(json.dumps(report))

    if args.save:
        print(f'Saved the model to {args.save}')
    name = 'your graph' if report['dataset'] == 'files' else report['dataset']
    count = f'{len(runs)} run{"s" * (len(runs) > 1)}'
    print(f'On {name}, {report["split"]} split, {held_out:,} test nodes, {count}:')
    for label, rows in ('MLP, no graph', mlp), (args.model.upper(), runs):
        if rows:
            line = f'  {label:14} accuracy {_spread(rows, "test_accuracy")}'
            if 'macro_f1' in rows[0]:
                line += f'   macro-F1 {_spread(rows, "macro_f1")}'
            if paper:
                line += '   (paper{}: accuracy {})'.format(
                    ', without consistency' * bool(args.consistency), paper
                )
            print(line)


def _means(runs: list[Scores]) -> Scores:
    names = [
        name
        for name in ('test_accuracy', 'val_accuracy', 'macro_f1')
        if name in runs[0]
    ]
    means = {name: fmean(run[name] for run in runs) for name in names}
    return means | {'test_std': pstdev(run['test_accuracy'] for run in runs)}


def _spread(runs: list[Scores], name: str) -> str:
    values = [100 * run[name] for run in runs]
    return f'{fmean(values):.1f} ± {pstdev(values):.1f}'


def check_picture(path: str) -> None:
    if Path(path).suffix.lower() not in PICTURES:
        raise ValueError(
            f'--plot needs a file that ends in one of {", ".join(PICTURES)}.'
        )


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=130, layout='constrained')


def save_figure(path: str, figure: Any) -> None:
    with atomic(path) as draft:
        figure.savefig(draft)


@torch.no_grad()
def plot_run(
    path: str, model: torch.nn.Module, result: FitResult, data: Data | None
) -> None:
    gates = None
    if isinstance(model, DAGNN) and data is not None:
        logits = model.transform(data.x)
        gates = model.prop.hop_weights(logits, data.edge_index, data.edge_weight)
    panels = 1 if gates is None else 2
    figure = new_figure(5.5 * panels, 3.8)
    plot_history(result, figure.add_subplot(1, panels, 1))
    if gates is not None:
        plot_gates(gates, figure.add_subplot(1, panels, 2))
    save_figure(path, figure)
