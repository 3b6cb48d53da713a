"""`pyg-dagnn predict`"""

import json
from argparse import ArgumentParser, Namespace

from pyg_dagnn.cli import inputs
from pyg_dagnn.data.output import check_writable, write_table
from pyg_dagnn.prediction.predictor import predictions
from pyg_dagnn.prediction.problem import for_prediction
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
    schema, names = classifier.schema, classifier.class_names
    if schema.target is not None and args.all_probabilities:
        raise ValueError(
            '--all-probabilities needs a model of classes, not of numbers.'
        )
    options = inputs.reader_options(args)
    data = for_prediction(args.edges, args.nodes, classifier, **options).data
    inputs.describe(args, data, schema)

    frame = predictions(classifier.to(device), data)
    if names and not args.all_probabilities:
        positive = [f'probability_{names[schema.positive]}'] * (len(names) == 2)
        frame = frame[['label', 'probability', *positive]]
    frame.insert(0, 'id', data.node_ids)
    write_table(args.out, frame, '%.6f' if names else '%.9g')
    inputs.say(args, f'Wrote {data.num_nodes:,} predictions to {args.out}')
    if args.json:
        print(json.dumps({'out': args.out, 'nodes': data.num_nodes, 'classes': names}))
