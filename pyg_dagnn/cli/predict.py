"""`pyg-dagnn predict`"""

import json
from argparse import ArgumentParser, Namespace

import pandas as pd

from pyg_dagnn.cli import inputs
from pyg_dagnn.data.output import check_writable, write_table
from pyg_dagnn.training.classifier import Classifier


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add('model', help='a file from `pyg-dagnn train --save`')
    add('--out', metavar='FILE', required=True, help='the CSV or Parquet file to write')
    add('--all-probabilities', action='store_true', help='add a column for each class')
    add('--device', default='cpu', help='such as cpu (default) or cuda')
    add('--json', action='store_true', help='print a summary as one JSON object')
    inputs.add_files(parser, nodes=True, required=True)


def run(args: Namespace) -> None:
    check_writable(args.out, [args.model, args.edges, args.nodes])
    classifier, device = Classifier.load(args.model), inputs.device_of(args.device)
    directed = classifier.schema.directed if args.directed is None else args.directed
    data = inputs.read_files(args, like=classifier.columns, directed=directed)
    classifier.model.to(device)
    probabilities = classifier.predict(data).cpu().numpy()

    names = classifier.class_names
    columns = {
        'id': data.node_ids,
        'label': [names[n] for n in probabilities.argmax(1)],
        'probability': probabilities.max(1),
    }
    if args.all_probabilities:
        columns |= {f'probability_{n}': p for n, p in zip(names, probabilities.T)}
    write_table(args.out, pd.DataFrame(columns), '%.6f')
    inputs.say(args, f'Wrote {data.num_nodes:,} predictions to {args.out}')
    if args.json:
        print(json.dumps({'out': args.out, 'nodes': data.num_nodes, 'classes': names}))
