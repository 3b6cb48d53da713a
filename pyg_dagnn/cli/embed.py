"""`pyg-dagnn embed`"""

import json
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import asdict, fields, replace
from typing import Any

import torch

from pyg_dagnn.analysis.plots import plot_embedding, require_matplotlib
from pyg_dagnn.cli import inputs, reports
from pyg_dagnn.data.files import label_matrix
from pyg_dagnn.data.output import check_writable
from pyg_dagnn.data.reading import Reading
from pyg_dagnn.data.structure import read_structure
from pyg_dagnn.data.vectors import SUFFIXES, check_format, write_vectors
from pyg_dagnn.embedding import LINE, SDNE, DeepWalk, Node2Vec, Struc2Vec, score

METHODS: dict[str, Any] = {
    method.__name__.lower(): method
    for method in (DeepWalk, Node2Vec, LINE, Struc2Vec, SDNE)
}
_OF_LABELS = ('id', 'label', 'unlabelled')


def add_arguments(parser: ArgumentParser) -> None:
    methods = parser.add_subparsers(dest='method', required=True)
    for name, method in METHODS.items():
        credit = method.__doc__.partition(')')[0] + ')'
        command = methods.add_parser(
            name, help=credit, description=credit, allow_abbrev=False
        )
        add = command.add_argument
        add(
            '--out',
            metavar='FILE',
            required=True,
            help=f'ends in {", ".join(SUFFIXES)}',
        )
        add('--labels', metavar='FILE', help='rows of node and label: print F1 scores')
        add('--id', metavar='COLUMN', help='the nodes in that file')
        add('--label', metavar='COLUMN', help='the labels in that file')
        inputs.add_unlabelled(add)
        add(
            '--share',
            type=float,
            default=0.5,
            help='of the labels to train on (default: 0.5)',
        )
        add('--plot', metavar='FILE', help='draw the vectors in two dimensions')
        add('--threads', type=inputs.at_least(1), help='1 repeats a result exactly')
        add('--json', action='store_true', help='print a summary as one JSON object')
        inputs.add_files(command, nodes=False, required=True)
        add = command.add_argument_group('settings').add_argument
        for spec in fields(method):
            kind: Any = (
                {'action': BooleanOptionalAction}
                if spec.type is bool
                else {'type': spec.type}
            )
            text = f'{spec.metadata["help"]} (default: %(default)s)'
            add(
                f'--{spec.name.replace("_", "-")}',
                default=spec.default,
                help=text,
                **kind,
            )


def run(args: Namespace) -> None:
    method = METHODS[args.method]
    embedding = method(
        **{spec.name: getattr(args, spec.name) for spec in fields(method)}
    )
    if not 0 < args.share < 1:
        raise ValueError(f'--share must lie between 0 and 1, got {args.share}.')
    check_format(args.out)
    check_writable(args.out, [args.edges, args.labels])
    if args.plot:
        require_matplotlib()
        reports.check_picture(args.plot)
        check_writable(args.plot, [args.edges, args.labels])
    if args.threads:
        torch.set_num_threads(args.threads)

    if not args.labels:
        inputs.refuse(args, _OF_LABELS, 'needs --labels')
    reading = inputs.reading(args)
    data, _ = read_structure(args.edges, None, replace(reading, id=None))
    labels = None
    inputs.describe(args, data)
    inputs.warn(data.warnings)
    check_format(args.out, data.node_ids)
    if args.labels:
        own = Reading(args.id, comments=args.comments, encoding=args.encoding)
        labels, classes, notes, warnings = label_matrix(
            args.labels, data.node_ids, own, args.label, args.unlabelled
        )
        inputs.say(args, f'Read {len(classes)} classes', *(f'  {n}' for n in notes))
        inputs.warn(warnings)
    vectors = embedding.fit(data).vectors
    write_vectors(args.out, data.node_ids, vectors.numpy())
    inputs.say(
        args, f'Wrote {len(vectors):,} vectors of {args.dim} numbers to {args.out}'
    )

    report = {
        'method': args.method,
        'nodes': len(vectors),
        'settings': asdict(embedding),
    }
    names = None
    if labels is not None:
        f1 = score(vectors, labels, args.share, seed=args.seed)
        report |= {'micro_f1': f1.micro, 'macro_f1': f1.macro}
        inputs.say(
            args,
            f'Micro-F1 {f1.micro:.3f}, Macro-F1 {f1.macro:.3f}, '
            f'with {args.share:.0%} of the labels known',
        )
        has, first = (part.tolist() for part in labels.max(1))
        names = [classes[n] if found else None for found, n in zip(has, first)]
    if args.plot:
        figure = reports.new_figure(7, 5.5)
        plot_embedding(vectors, names, figure.add_subplot()).set_title(method.__name__)
        reports.save_figure(args.plot, figure)
    if args.json:
        print(json.dumps(report))
