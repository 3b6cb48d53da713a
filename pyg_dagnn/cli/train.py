"""`pyg-dagnn train`"""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import chain

import torch

from pyg_dagnn.analysis.plots import require_matplotlib
from pyg_dagnn.cli import inputs, reports, settings
from pyg_dagnn.data.output import check_writable
from pyg_dagnn.prediction.explain import importances
from pyg_dagnn.prediction.league import compete
from pyg_dagnn.prediction.problem import check_model
from pyg_dagnn.prediction.run import Run, train
from pyg_dagnn.training.presets import MODELS, Recipe
from pyg_dagnn.training.runs import Meter, is_small, side_by_side


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        '--model',
        choices=[*MODELS, 'auto'],
        help='(default: dagnn; auto without features)',
    )
    add('--budget', metavar='SECONDS', type=float, help='for each run of --model auto')
    add(
        '--explain',
        action='store_const',
        const=True,
        help='rank your columns and the graph',
    )
    add(
        '--runs',
        type=inputs.at_least(1),
        default=1,
        help='with seeds from --seed upwards',
    )
    add('--device', default='cpu', help='such as cpu (default) or cuda')
    add('--save', metavar='FILE', help='save the run with the best validation score')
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

    name, device = inputs.graph_name(args), inputs.device_of(args.device)
    if name != 'files':
        inputs.refuse(args, ('explain',), 'needs --edges')
    # Bad flags fail before a long read, which alone shows whether there are features.
    given, args.model = args.model, args.model or 'dagnn'
    recipe = None if given == 'auto' else settings.recipe(args, name)
    graph, seeds = inputs.LabelledGraph(args), range(args.seed, args.seed + args.runs)
    if recipe is None or not (given or graph.schema.columns.features):
        args.model = 'auto'
        settings.refuse_all(args, 'does not go with --model auto')
        runs: Iterator[Run] = (
            compete(graph.split(s).to(device), graph.schema, s, args.budget)
            for s in seeds
        )
    else:
        inputs.refuse(args, ('budget',), 'needs --model auto')
        check_model(args.model, graph.schema)
        runs = _train(recipe, graph, seeds, device)
    best, scores = next(runs), []
    for each in chain([best], runs):
        best = max(best, each, key=lambda run: run.scores['val_score'])
        scores.append(each.scores)

    classifier, seed = best.classifier, best.scores['seed']
    data, ranking = graph.split(seed).to(device), None
    if args.save:
        classifier.save(args.save)
    if args.explain and graph.problem:
        ranking = importances(classifier, graph.problem, data, seed)
    if args.plot:
        reports.plot_run(args.plot, classifier.model, best.result, data, ranking)

    rival = []
    if name in ('digits', 'files') and args.model not in ('mlp', 'auto'):
        baseline = settings.baseline(args, name)
        rival = [run.scores for run in _train(baseline, graph, seeds, device)]
    part = 'test' if data.test_mask.any() else 'validation'
    held = data.test_mask if part == 'test' else data.val_mask
    report = {'dataset': name, 'split': graph.split_kind, 'scored_on': part}
    report['settings'] = classifier.recipe.describe()
    if best.league:
        report['league'] = best.league
    if ranking is not None:
        report['importance'] = ranking.to_dict()
    reports.print_training(args, report, scores, rival, f'{int(held.sum()):,} {part}')


def _train(
    recipe: Recipe, graph: inputs.LabelledGraph, seeds: range, device: torch.device
) -> Iterator[Run]:
    """A run for each seed, under one progress bar."""

    def one(seed: int) -> Run:
        data = graph.split(seed).to(device)
        return train(recipe, data, graph.schema, seed, meter.advance)

    with Meter(recipe.model, len(seeds) * recipe.config.epochs) as meter:
        if device.type == 'cpu' and is_small(graph.data):
            yield from side_by_side(one, seeds, meter.show)
        else:
            yield from map(one, seeds)
