"""The flags for a model's size and its training."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

from pyg_dagnn.cli.inputs import refuse
from pyg_dagnn.training.presets import MODELS, Recipe, preset

_FLAGS = {
    'hidden': (int, 'hidden units'),
    'K': (int, 'hops, or the blocks of a residual model'),
    'alpha': (float, 'the teleport probability of appnp, and where gpr starts'),
    'dropout': (float, 'dropout probability'),
    'batch_norm': (bool, 'for dagnn and grand'),
    'input_dropout': (float, "grand's, on the input of its MLP"),
    'node_dropout': (float, "grand's, of whole nodes"),
    'hops_on': (str, "grand's features, or its hidden units: hidden or gated"),
    'lr': (float, "Adam's learning rate"),
    'weight_decay': (float, 'L2 penalty'),
    'epochs': (int, 'the most epochs'),
    'early_stopping': (int, 'epochs of validation loss to compare with; 0 is off'),
    'patience': (int, 'stop after this many epochs without a better one'),
}
_CONSISTENCY_FLAGS = {
    'passes': (int, 'dropout passes a step'),
    'temperature': (float, 'sharpens their mean prediction'),
    'ramp': (int, 'epochs over which the weight rises'),
    'drop_node': (float, 'probability of dropping a whole node'),
}


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        'settings', "The defaults are the paper's for the data set."
    )
    for name, (kind, text) in _FLAGS.items():
        how: Any = {'action': BooleanOptionalAction} if kind is bool else {'type': kind}
        group.add_argument(f'--{name.replace("_", "-")}', help=text, **how)
    group = parser.add_argument_group('consistency training')
    group.add_argument(
        '--consistency',
        metavar='WEIGHT',
        nargs='?',
        type=float,
        const=True,
        help='turn it on, with the settings tuned for the data set',
    )
    for name, (kind, text) in _CONSISTENCY_FLAGS.items():
        group.add_argument(f'--{name.replace("_", "-")}', type=kind, help=text)


def refuse_all(args: Namespace, why: str) -> None:
    refuse(args, (*_FLAGS, 'consistency', *_CONSISTENCY_FLAGS), why)


def recipe(args: Namespace, dataset: str) -> Recipe:
    for name in _FLAGS:
        readers = [key for key, model in MODELS.items() if name in model.reads]
        if readers and args.model not in readers:
            refuse(args, (name,), f'applies to --model {", ".join(readers)}')
    if not (args.consistency or args.consistency is None and args.model == 'grand'):
        refuse(args, tuple(_CONSISTENCY_FLAGS), 'needs --consistency')
    given = {name: getattr(args, name) for name in (*_FLAGS, *_CONSISTENCY_FLAGS)}
    if args.consistency is not True:
        given['consistency'] = args.consistency
    changes = {name: value for name, value in given.items() if value is not None}
    return preset(dataset, args.model, bool(args.consistency)).but(**changes)


def baseline(args: Namespace, dataset: str) -> Recipe:
    """The model without a graph, which trains for as long as the flags say."""
    given = {
        name: getattr(args, name) for name in ('epochs', 'early_stopping', 'patience')
    }
    return preset(dataset, 'mlp').but(
        **{k: v for k, v in given.items() if v is not None}
    )
