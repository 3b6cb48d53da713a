"""`pyg-dagnn partition`"""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from pyg_dagnn.cli import inputs
from pyg_dagnn.data.output import check_writable
from pyg_dagnn.distributed import Shard, partition, save_shards


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add('--parts', type=inputs.at_least(1), required=True, help='the number of ranks')
    add('--out', metavar='DIR', required=True, help='the folder for the shards')
    add('--json', action='store_true', help='print the result as one JSON object')
    inputs.add_labelled_graph(parser)


def shards_of(args: Namespace, parts: int) -> Iterator[Shard]:
    graph = inputs.labelled_graph(args)
    if graph.schema.target is not None:
        raise ValueError('Sharded training is for classes, not for numbers.')
    if not graph.schema.columns.features:
        raise ValueError('Sharded training needs features, but the table has none.')
    data = graph.split(args.seed)
    data.x = data.x.to_dense()
    about = {
        'dataset': graph.name,
        'split': graph.split_kind,
        'schema': graph.schema.to_dict(),
    }
    return partition(data, parts, about)


def run(args: Namespace) -> None:
    Path(args.out).mkdir(parents=True, exist_ok=True)
    check_writable(Path(args.out) / 'shard')
    halos = save_shards(shards_of(args, args.parts), args.out)
    inputs.say(
        args,
        f'Wrote {args.parts} shards to {args.out}. '
        f'They exchange {sum(halos):,} rows a hop.',
    )
    if args.json:
        print(json.dumps({'out': args.out, 'parts': args.parts, 'halo_rows': halos}))
