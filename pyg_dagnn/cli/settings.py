"""The flags for a model's size and its training."""

from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from pyg_dagnn.prediction.settings import OF_CONSISTENCY, OF_MODELS


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        'settings', "The defaults are the paper's for the data set."
    )
    for name, (kind, text) in OF_MODELS.items():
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
    for name, (kind, text) in OF_CONSISTENCY.items():
        group.add_argument(f'--{name.replace("_", "-")}', type=kind, help=text)
