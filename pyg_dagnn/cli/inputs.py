"""The flags that say which graph to read and how, which the commands share."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch_geometric.data import Data

from pyg_dagnn.data.datasets import DATASETS, canonical_name
from pyg_dagnn.data.messages import UsageError, brief
from pyg_dagnn.data.reading import MERGES, OPTIONS, UNKNOWN_NODES, Reading
from pyg_dagnn.prediction import problem, target
from pyg_dagnn.training.schema import Schema

_OF_TABLES = (*OPTIONS, 'label', 'ignore', 'unlabelled', 'split_column', 'task')


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not least <= int(text) < 2**62:
            raise ArgumentTypeError(f'must be {least} or more, and below 2^62')
        return int(text)

    return whole_number


def add_files(parser: ArgumentParser, nodes: bool, required: bool) -> Any:
    group = parser.add_argument_group(
        'your own graph', 'Columns go by name, or by position: 1 is first, -1 last.'
    )
    add, maybe = group.add_argument, BooleanOptionalAction
    add(
        '--edges',
        metavar='FILE',
        required=required,
        help='an edge list, a graph file or a matrix',
    )
    if nodes:
        add('--nodes', metavar='FILE', help='an id and features, if --edges has none')
        add('--id', metavar='COLUMN', help='the ids, if that is unclear')
        add(
            '--unknown-nodes',
            choices=UNKNOWN_NODES,
            help='drop the edges to nodes that the table lacks, or add those nodes',
        )
        add('--nodes-header', action=maybe, help='whether the node table has a header')
    add('--edges-header', action=maybe, help='whether the edge list has a header')
    add('--directed', action=maybe, help='edges run from source to target only')
    add('--source', metavar='COLUMN', help='where the edges start, if that is unclear')
    add('--target', metavar='COLUMN', help='where they end')
    add('--weight', metavar='COLUMN', help="the edges' weights, or none")
    add('--merge', choices=MERGES, help='what to do if an edge has several weights')
    add(
        '--sep',
        type=lambda text: '\t' if text in ('tab', r'\t') else text,
        help='the separator, or tab',
    )
    add('--decimal', metavar='MARK', help='the decimal mark: . or ,')
    add('--comments', metavar='CHARS', help="what starts a comment (default: '#%%')")
    add('--encoding', help='(default: utf-8)')
    return group


def add_unlabelled(add: Callable[..., object]) -> None:
    text = 'a label that means none, in place of NA and the like; may be repeated'
    add('--unlabelled', metavar='TEXT', action='append', help=text)


def add_labelled_graph(parser: ArgumentParser) -> None:
    add = parser.add_argument_group('a built-in graph').add_argument
    add('--dataset', metavar='NAME', help=f'{", ".join(DATASETS)} (default: digits)')
    add(
        '--root',
        metavar='DIR',
        help='their folder (default: $PYG_DAGNN_DATA, else the cache)',
    )
    add('--split', choices=['public', 'random'], help='(default: public, if any)')
    add = add_files(parser, nodes=True, required=False).add_argument
    add('--label', metavar='COLUMN', help='what to predict; blank means unknown')
    add('--task', choices=problem.TASKS, help='if the labels leave a doubt')
    add_unlabelled(add)
    add('--split-column', metavar='COLUMN', help='holds train, val or test')
    add(
        '--ignore',
        metavar='COLUMN',
        action='append',
        help='not a feature; may be repeated',
    )
    parser.add_argument('--seed', type=at_least(0), default=0, help='(default: 0)')


def reading(args: Namespace) -> Reading:
    return Reading(**{name: getattr(args, name, None) for name in OPTIONS})


def describe(args: Namespace, data: Data, schema: Schema | None = None) -> None:
    """Say what the user's files held."""
    source, goal = data.edge_index
    kind = 'directed' if data.directed else 'undirected'
    edges = data.num_edges if data.directed else int((source <= goal).sum())
    parts = [
        f'{data.num_nodes:,} nodes',
        f'{edges:,} {kind}{" weighted" * ("edge_weight" in data)} edges',
    ]
    if schema is not None:
        parts.append(f'{len(schema.columns.features):,} features')
    if schema is not None and data.y is not None:
        names = schema.class_names
        parts.append(
            f'{len(names)} classes ({brief(names)})' if names else 'a numeric label'
        )
        parts.append(f'{int(target.labelled(data.y).sum()):,} labelled nodes')
    taken = '; '.join(f'{role}: {name}' for role, name in data.taken.items())
    say(args, f'Read {", ".join(parts)}', *(f'  {n}' for n in (taken, *data.notes)))


def warn(warnings: Iterable[str]) -> None:
    if os.environ.get('RANK', '0') == '0':
        for text in warnings:
            print(f'Warning: {text}.', file=sys.stderr, flush=True)


def labelled_graph(args: Namespace) -> problem.Problem:
    """The graph that `add_labelled_graph`'s flags name, with its features scaled."""
    name = graph_name(args)
    if name != problem.FILES:
        return problem.of_dataset(name, args.root, args.split)
    found = problem.for_training(
        args.edges,
        args.nodes,
        args.label,
        args.task,
        args.split_column,
        args.ignore or (),
        args.unlabelled,
        reading(args),
    )
    describe(args, found.data, found.schema)
    warn(found.warnings)
    return found


def graph_name(args: Namespace) -> str:
    """A data set's name, or 'files'. Flags of the other kind of graph are errors."""
    if args.edges is None and args.nodes is None:
        refuse(args, _OF_TABLES, 'needs --edges and --nodes')
        try:
            return canonical_name(args.dataset or 'digits')
        except ValueError as error:
            raise UsageError(str(error)) from None
    if args.edges is None:
        raise UsageError('--nodes needs --edges.')
    refuse(args, ('dataset', 'root', 'split'), 'does not go with --edges')
    return problem.FILES


def refuse(args: Namespace, names: Iterable[str], why: str) -> None:
    for name in names:
        if getattr(args, name, None) is not None:
            raise UsageError(f'--{name.replace("_", "-")} {why}.')


def device_of(name: str) -> torch.device:
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(
            f'Cannot use device {name!r}: {str(error).splitlines()[0]}'
        ) from None
    return torch.device(name)


def say(args: Namespace, *lines: str) -> None:
    """Print for people: on rank 0 only, and never into the JSON."""
    if os.environ.get('RANK', '0') == '0':
        print(
            *lines, sep='\n', file=sys.stderr if args.json else sys.stdout, flush=True
        )
