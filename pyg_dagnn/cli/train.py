"""`pyg-dagnn train`"""

import os
from argparse import ArgumentParser, Namespace

import torch
from torch.nn import Module
from torch_geometric.data import Data
from tqdm import tqdm

from pyg_dagnn.analysis.plots import require_matplotlib
from pyg_dagnn.cli import inputs, reports, settings
from pyg_dagnn.data.output import check_writable
from pyg_dagnn.training import FitResult, fit
from pyg_dagnn.training.classifier import Classifier
from pyg_dagnn.training.presets import MODELS, PLANETOID, Recipe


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
    for seed in seeds:
        data = graph.split(seed).to(device)
        model, result = _train(recipe, data, seed)
        runs.append(reports.scores(model, data, result, seed))
        if best is None or result.val_accuracy > best[1].val_accuracy:
            best = model, result

    assert best is not None
    if args.save:
        Classifier(best[0], recipe, graph.schema).save(args.save)
    if args.plot:
        reports.plot_run(args.plot, *best, data)

    rival_runs, rival = [], settings.baseline(args, graph.name)
    for seed in seeds if graph.name not in PLANETOID and args.model != 'mlp' else ():
        data = graph.split(seed).to(device)
        model, result = _train(rival, data, seed)
        rival_runs.append(reports.scores(model, data, result, seed))
    report = {
        'dataset': graph.name,
        'split': graph.split_kind,
        'settings': recipe.describe(),
    }
    reports.print_training(args, report, runs, rival_runs, int(data.test_mask.sum()))


def _train(recipe: Recipe, data: Data, seed: int) -> tuple[Module, FitResult]:
    torch.manual_seed(seed)
    model = recipe.build(data.num_features, int(data.y.max()) + 1).to(data.x.device)
    label, epochs = f'{recipe.model}, seed {seed}', recipe.config.epochs
    with tqdm(desc=label, total=epochs, unit='epoch', disable=None, leave=False) as bar:
        return model, fit(model, data, recipe.config, on_epoch=lambda _: bar.update())
