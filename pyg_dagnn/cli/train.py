"""`pyg-dagnn train`"""

import os
from argparse import ArgumentParser, Namespace

from pyg_dagnn.analysis.plots import require_matplotlib
from pyg_dagnn.cli import inputs, reports
from pyg_dagnn.cli import settings as flags
from pyg_dagnn.data.messages import UsageError, option
from pyg_dagnn.data.output import check_table_format, check_writable, write_table
from pyg_dagnn.prediction import settings
from pyg_dagnn.prediction.predictor import NodePredictor
from pyg_dagnn.prediction.problem import FILES, Problem
from pyg_dagnn.prediction.run import for_each_seed
from pyg_dagnn.training.checkpoint import is_sharded
from pyg_dagnn.training.presets import MODELS

_OWN = ('label', 'task', 'budget', 'seed', 'runs', 'n_jobs', 'checkpoint')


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
    add(
        '--no-refit',
        action='store_true',
        help='save the model as it was scored, and let it learn no further labels',
    )
    add('--save-split', metavar='FILE', help="write each node's part in that run")
    add('--checkpoint', metavar='FILE', help='save progress here, and resume from it')
    add(
        '--n-jobs',
        metavar='N',
        type=inputs.at_least(1),
        help="processes (default: torch's threads)",
    )
    add('--plot', metavar='FILE', help="draw that run's training curves and gates")
    add('--json', action='store_true', help='print the result as one JSON object')
    inputs.add_labelled_graph(parser)
    flags.add_arguments(parser)
    add = parser.add_argument_group('under torchrun').add_argument
    add('--shards', metavar='DIR', help='train on what `pyg-dagnn partition` wrote')
    add(
        '--timeout',
        metavar='SECONDS',
        type=inputs.at_least(1),
        help='wait this long for a silent rank (default: 120)',
    )


def run(args: Namespace) -> None:
    _check_outputs(args)
    resumes_ranks = args.checkpoint and not args.shards and is_sharded(args.checkpoint)
    if args.shards or 'WORLD_SIZE' in os.environ or resumes_ranks:
        from pyg_dagnn.cli import train_sharded

        return train_sharded.run(args)
    inputs.refuse(args, ('timeout',), 'applies under torchrun')
    if inputs.graph_name(args) != FILES:
        inputs.refuse(args, ('explain',), 'needs --edges')
    # Bad flags fail before a long read, which alone shows whether there are features.
    device = inputs.device_of(args.device)
    given = {name: getattr(args, name) for name in (*_OWN, *settings.NAMES)}
    model = args.model or ('dagnn' if args.budget is None else 'auto')
    refit = bool(args.save) and not args.no_refit  # nothing else would use its model
    predictor = NodePredictor(model=model, device=device, refit=refit, **given)
    problem = inputs.labelled_graph(args)
    if args.model is None and not problem.schema.columns.features:
        for name in settings.given(given):
            raise UsageError(
                f'The table has no features, so the model is auto, which takes no '
                f'{option(name)}. Pass --model residual-labels.'
            )
        predictor.set_params(model='auto')._check()
    args.model = predictor.model

    best = predictor._train(problem)
    data = problem.split(best.scores['seed']).to(device)
    if args.save:
        predictor.save(args.save)
    if args.save_split:
        parts = predictor.split.reset_index().astype(str)
        write_table(args.save_split, parts, '%g')
    ranking = predictor.explain() if args.explain else None
    if args.plot:
        reports.plot_run(args.plot, best.classifier.model, best.result, data, ranking)

    held = data.test_mask if data.test_mask.any() else data.val_mask
    report: reports.Scores = {'dataset': problem.name, 'split': problem.split_kind}
    report['settings'] = best.classifier.recipe.describe()
    report['refitted'] = predictor.refitted
    if best.league:
        report['league'] = best.league
    if ranking is not None:
        report['importance'] = ranking.to_dict()
    rival = _without_the_graph(args, problem)
    reports.print_training(args, report, predictor.each_run, rival, int(held.sum()))


def _check_outputs(args: Namespace) -> None:
    if os.environ.get('RANK', '0') == '0':
        files = [args.edges, args.nodes]
        for path in filter(
            None, (args.save, args.save_split, args.plot, args.checkpoint)
        ):
            check_writable(path, files)
            files.append(path)
    if args.save_split:
        check_table_format(args.save_split)
    if args.plot:
        require_matplotlib()
        reports.check_picture(args.plot)


def _without_the_graph(args: Namespace, problem: Problem) -> list[reports.Scores]:
    """An MLP's scores, where there is no paper to compare with."""
    if problem.name not in ('digits', FILES) or args.model in ('mlp', 'auto'):
        return []
    recipe = settings.baseline(vars(args), problem.name)
    seeds, device = (
        range(args.seed, args.seed + args.runs),
        inputs.device_of(args.device),
    )
    return [
        run.scores for run in for_each_seed(recipe, problem, seeds, device, args.n_jobs)
    ]
