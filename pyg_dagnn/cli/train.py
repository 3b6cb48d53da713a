"""`pyg-dagnn train`"""

import multiprocessing
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import torch
from torch.nn import Module
from tqdm import tqdm

from pyg_dagnn.analysis.plots import require_matplotlib
from pyg_dagnn.cli import inputs, reports, settings
from pyg_dagnn.data.output import check_writable
from pyg_dagnn.training import FitResult, fit
from pyg_dagnn.training.classifier import Classifier
from pyg_dagnn.training.presets import MODELS, Recipe
from pyg_dagnn.training.runs import is_small, side_by_side


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add('--model', choices=MODELS, default='dagnn', help='(default: dagnn)')
    add(
        '--runs',
        type=inputs.at_least(1),
        default=1,
        help='with seeds from --seed upwards',
    )
    add('--device', default='cpu', help='such as cpu (default) or cuda')
    add('--save', metavar='FILE', help='save the run with the best validation accuracy')
    add('--plot', metavar='FILE', help="draw that run's training curves and gates")
    add('--json', action='store_true', help='print the result as one JSON object')
    inputs.add_labelled_graph(parser)
    settings.add_arguments(parser)
    add = parser.add_argument_group('under torchrun').add_argument
    add('--shards', metavar='DIR', help='train on what `pyg-dagnn partition` wrote')
    add('--checkpoint', metavar='FILE', help='save progress here, and resume from it')
    add(
        '--timeout',
        metavar='SECONDS',
        type=inputs.at_least(1),
        help='wait this long for a silent rank (default: 120)',
    )


def run(args: Namespace) -> None:
    if os.environ.get('RANK', '0') == '0':
        files = [args.edges, args.nodes]
        for path in filter(None, (args.save, args.plot, args.checkpoint)):
            check_writable(path, files)
            files.append(path)
    if args.plot:
        require_matplotlib()
        reports.check_picture(args.plot)
    if args.shards or args.checkpoint or 'WORLD_SIZE' in os.environ:
        from pyg_dagnn.cli import train_sharded

        return train_sharded.run(args)
    inputs.refuse(args, ('timeout',), 'applies under torchrun')

    recipe = settings.recipe(args, inputs.graph_name(args))
    device, graph = inputs.device_of(args.device), inputs.LabelledGraph(args)
    seeds, runs, best = range(args.seed, args.seed + args.runs), [], None
    for model, result, scores in _train(recipe, graph, seeds, device):
        runs.append(scores)
        if best is None or result.val_accuracy > best[1].val_accuracy:
            best = model, result

    assert best is not None
    data = graph.split(seeds[-1]).to(device)
    if args.save:
        Classifier(best[0], recipe, graph.schema).save(args.save)
    if args.plot:
        reports.plot_run(args.plot, *best, data)

    rival_runs = []
    if graph.name in ('digits', 'files') and args.model != 'mlp':
        rival = settings.baseline(args, graph.name)
        rival_runs = [scores for *_, scores in _train(rival, graph, seeds, device)]
    report = {
        'dataset': graph.name,
        'split': graph.split_kind,
        'settings': recipe.describe(),
    }
    reports.print_training(args, report, runs, rival_runs, int(data.test_mask.sum()))


def _train(
    recipe: Recipe, graph: inputs.LabelledGraph, seeds: range, device: torch.device
) -> Iterator[tuple[Module, FitResult, reports.Scores]]:
    """A run for each seed, under one progress bar."""
    done, parent, epochs = (
        multiprocessing.RawValue('q'),
        os.getpid(),
        recipe.config.epochs,
    )

    def show() -> None:
        bar.update(done.value - bar.n)

    def advance(count: int) -> None:
        done.value += count  # without a lock: a lost count only slows the bar
        if os.getpid() == parent:
            show()

    def one(seed: int) -> tuple[Module, FitResult, reports.Scores]:
        data = graph.split(seed).to(device)
        torch.manual_seed(seed)
        model = recipe.build(data.num_features, int(data.y.max()) + 1).to(device)
        result = fit(model, data, recipe.config, on_epoch=lambda _: advance(1))
        advance(epochs - len(result.history))
        return model, result, reports.scores(model, data, result, seed)

    total = len(seeds) * epochs
    with tqdm(
        desc=recipe.model, total=total, unit='epoch', disable=None, leave=False
    ) as bar:
        if device.type == 'cpu' and is_small(graph.data):
            yield from side_by_side(one, seeds, show)
        else:
            yield from map(one, seeds)
