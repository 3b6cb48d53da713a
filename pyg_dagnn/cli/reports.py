"""Scores, tables and pictures for the commands to show."""

import json
from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import Data

from pyg_dagnn.analysis import plot_gates, plot_history
from pyg_dagnn.analysis.plots import plot_importances
from pyg_dagnn.data.messages import UsageError, short
from pyg_dagnn.data.output import atomic
from pyg_dagnn.nn import DAGNN
from pyg_dagnn.training import FitResult
from pyg_dagnn.training.presets import PUBLISHED

Scores = dict[str, Any]
SHOWN = {
    'macro_f1': 'macro-F1',
    'roc_auc': 'ROC AUC',
    'average_precision': 'average precision',
    'r2': 'R²',
    'mae': 'MAE',
}
MAX_LISTED = 20  # the JSON has all
PICTURES = ('.png', '.svg', '.pdf', '.jpg', '.jpeg')


def print_training(
    args: Namespace,
    report: Scores,
    runs: list[Scores],
    mlp: list[Scores],
    held_out: int,
) -> None:
    part = report['scored_on'] = runs[0]['scored_on']
    shown = {f'{_short_name(part)}_accuracy': 'accuracy'} | SHOWN
    paper = PUBLISHED.get((args.model, report['dataset'], report['split']))
    means = _means(runs)
    if args.json:
        report = (
            report | means | {'model': args.model, 'runs': len(runs), 'each_run': runs}
        )
        if len(runs) == 1:
            report['intervals'] = runs[0]['intervals']
        if mlp:
            report['mlp'] = _means(mlp)
        if paper:
            report['paper_accuracy'] = round(float(paper.split()[0]) / 100, 3)
        return print(json.dumps(report))

    criterion = (
        'R²' if 'r2' in means else 'ROC AUC' if 'roc_auc' in means else 'accuracy'
    )
    if league := report.get('league'):
        print(f'By {criterion} on the validation nodes:')
        for row in league:
            epochs = f'   {row["epochs"]} epochs' if row['epochs'] else ''
            print(f'  {row["val_score"]:6.3f}  {row["model"]:44}{epochs}'.rstrip())
    if args.save:
        print(f'Saved the model to {args.save}')
    own = report['dataset'] == 'files'
    name = 'your graph' if own else report['dataset']
    count = f'{len(runs)} run{"s" * (len(runs) > 1)}'
    if len(runs) == 1:
        count += ', with 95% intervals'
    print(f'On {name}, {report["split"]} split, {held_out:,} {part} nodes, {count}:')
    if own and 'majority_accuracy' in means:
        print(f'  {"Majority class":15} accuracy {_spread(runs, "majority_accuracy")}')
    if 'median_mae' in means:
        print(f'  {"The median":15} MAE {_spread(runs, "median_mae")}')
    for label, rows in ('MLP, no graph', mlp), (args.model.upper(), runs):
        parts = [
            f'{shown[key]} {_spread(rows, key)}'
            for key in shown
            if rows and all(key in run for run in rows)
        ]
        if paper:
            plain = ', without consistency' * bool(args.consistency)
            parts.append(f'(paper{plain}: accuracy {paper})')
        if rows:
            print(f'  {label:15}', '   '.join(parts))
    if own and 'recall' in means:
        worst = sorted(means['recall'].items(), key=lambda pair: pair[1])[:MAX_LISTED]
        print(
            '  Recall, lowest first:',
            ', '.join(f'{short(n)} {100 * r:.1f}' for n, r in worst),
        )
    if report.get('refitted'):
        print(
            'These nodes were unseen when scored. '
            'The saved model has since learned from them too.'
        )
    if own and mlp and means['val_score'] <= _means(mlp)['val_score']:
        print('On the validation nodes, the graph did not help. Try --model auto.')
    if ranking := report.get('importance'):
        print(f'The fall in validation {criterion} when each is shuffled:')
        for column, fall in list(ranking.items())[:MAX_LISTED]:
            print(f'  {fall:6.3f}  {short(column)}')


def _means(runs: list[Scores]) -> Scores:
    means: Scores = {
        name: fmean(run[name] for run in runs)
        for name in (
            'test_accuracy',
            *SHOWN,
            'val_accuracy',
            'val_score',
            'majority_accuracy',
            'median_mae',
        )
        if all(name in run for run in runs)
    }
    if 'recall' in runs[0]:
        means['recall'] = pd.DataFrame([run['recall'] for run in runs]).mean().to_dict()
    part = _short_name(runs[0]['scored_on'])
    main = 'r2' if 'r2' in means else f'{part}_accuracy'
    return means | {f'{part}_std': pstdev(run[main] for run in runs)}


def _short_name(part: str) -> str:
    return 'test' if part == 'test' else 'val'


def _spread(runs: list[Scores], name: str) -> str:
    """One run's interval, or the deviation of several."""
    scale, form = 100, '.1f'
    if name in ('r2', 'mae', 'median_mae'):
        scale, form = 1, '.3f' if name == 'r2' else ',.5g'
    values = [scale * run[name] for run in runs]
    if len(runs) > 1:
        return f'{fmean(values):{form}} ± {pstdev(values):{form}}'
    low, high = (scale * end for end in runs[0]['intervals'][name])
    return f'{values[0]:{form}} ({low:{form}} to {high:{form}})'


def print_reasons(id: str, reasons: pd.DataFrame) -> None:
    prediction = reasons.attrs['prediction']
    if isinstance(prediction, str):
        print(f'{id} is {prediction}. What each adds to the probability of that:')
    else:
        print(f'{id} gets {prediction:,.6g}. What each adds to that:')
    for row in reasons[:MAX_LISTED].to_dict('records'):
        value = f' ({row["value"]})' if row['value'] else ''
        name = short(str(row['name']))
        print(f'  {row["effect"]:+10.4g}  {row["kind"]:9}  {name}{value}')


def check_picture(path: str) -> None:
    if Path(path).suffix.lower() not in PICTURES:
        raise UsageError(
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
    path: str,
    model: torch.nn.Module,
    result: FitResult,
    data: Data | None,
    ranking: pd.Series | None = None,
) -> None:
    numeric = data is not None and data.y.is_floating_point()
    panels = [partial(plot_history, result, score='R²' if numeric else 'accuracy')]
    if isinstance(model, DAGNN) and data is not None:
        logits = model.transform(data.x)
        gates = model.prop.hop_weights(logits, data.edge_index, data.edge_weight)
        panels.append(partial(plot_gates, gates))
    if ranking is not None:
        panels.append(partial(plot_importances, ranking[:MAX_LISTED]))
    figure = new_figure(5.5 * len(panels), 3.8)
    for n, draw in enumerate(panels, 1):
        draw(figure.add_subplot(1, len(panels), n))
    save_figure(path, figure)
