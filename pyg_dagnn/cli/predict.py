"""`pyg-dagnn predict`"""

import json
from argparse import ArgumentParser, Namespace

from pyg_dagnn.cli import inputs, reports
from pyg_dagnn.data.messages import UsageError
from pyg_dagnn.data.output import check_table_format, check_writable, write_table
from pyg_dagnn.prediction import answers, reasons
from pyg_dagnn.prediction.predictor import NodePredictor
from pyg_dagnn.prediction.problem import Problem
from pyg_dagnn.training.classifier import Classifier


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add('model', help='a file from `pyg-dagnn train --save`')
    add('--out', metavar='FILE', help='the CSV, TSV or Parquet file to write')
    add('--explain', metavar='ID', help="say what moved this node's prediction")
    add('--all-probabilities', action='store_true', help='add a column for each class')
    add('--device', default='cpu', help='such as cpu (default) or cuda')
    add('--json', action='store_true', help='print a summary as one JSON object')
    inputs.add_files(parser, nodes=True, required=True)


def run(args: Namespace) -> None:
    if args.out is None and (args.explain is None or args.all_probabilities):
        raise UsageError('Name the file to write with --out.')
    if args.out is not None:
        check_table_format(args.out)
        check_writable(args.out, [args.model, args.edges, args.nodes])
    predictor = NodePredictor.load(args.model).set_params(
        device=inputs.device_of(args.device)
    )
    names = predictor._fitted().class_names
    if args.all_probabilities and not names:
        raise UsageError(
            '--all-probabilities needs a model of classes, not of numbers.'
        )
    classifier, problem = predictor._read(
        args.nodes, args.edges, None, inputs.reading(args)
    )
    inputs.describe(args, problem.data, problem.schema)
    found = None
    if args.explain is not None:
        found = reasons.of_node(classifier, problem, args.explain)
    inputs.warn(problem.warnings)

    if args.out is not None:
        _write(args, classifier, problem)
    if args.json:
        report = {'out': args.out, 'nodes': problem.data.num_nodes, 'classes': names}
        report['warnings'] = problem.warnings
        if found is not None:
            report['reasons'] = found.astype({'name': str}).to_dict('records')
        print(json.dumps(report))
    elif found is not None:
        reports.print_reasons(args.explain, found)


def _write(args: Namespace, classifier: Classifier, problem: Problem) -> None:
    names, data = classifier.class_names, problem.data
    frame = answers.predictions(classifier, data)
    if names and not args.all_probabilities:
        columns = ['label', 'probability']
        if len(names) == 2:
            columns.append(f'probability_{names[classifier.schema.positive]}')
        frame = frame[columns]
    frame.insert(0, 'id', data.node_ids)
    write_table(args.out, frame, '%.6f' if names else '%.9g')
    inputs.say(args, f'Wrote {data.num_nodes:,} predictions to {args.out}')
