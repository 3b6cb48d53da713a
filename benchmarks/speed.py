"""Time and memory against the baselines. One process times every contender."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, product

import torch

from benchmarks import (
    accelerated,
    batches,
    epochs,
    extras,
    grand_epoch,
    layers,
    messages,
    overrides,
    series,
)
from benchmarks.harness import Row, publish, read, write
from benchmarks.runs import PLANETOID

ACCELERATE, BATCHES, EXTRAS = 'accelerate: ', 'batches: ', 'extras: '
OVERRIDES = 'overrides: '
WORK: dict[str, Callable[[str], Iterator[Row]]] = {
    **{f'Epoch, {name}': partial(epochs.epoch, name) for name in PLANETOID},
    **{f'DAGNNProp, {name}': partial(layers.dagnn_prop, name) for name in layers.PROPS},
    **{
        f'Training rows, {name}': partial(layers.training_rows, name)
        for name in layers.PROPS
    },
    **{
        f'{layer}, {name}': partial(work, name)
        for (layer, work), name in product(series.LAYERS.items(), series.SIZES)
    },
    'GCNConv, not cached': partial(layers.gcn_conv, False),
    'GCNConv, cached': partial(layers.gcn_conv, True),
    'GCNConv, mean': partial(layers.other_sums, False),
    'GCNConv, learned weights': partial(layers.other_sums, True),
    **{
        f'{layer}, {kind}': partial(layers.changing_graphs, kind, layer)
        for layer, kind in product(
            ('GCNConv', 'DAGNNProp'), ('small graphs', 'sampled subgraph')
        )
    },
    'K = 200, recompute': layers.deep,
    'GRAND, Cora': partial(grand_epoch.epoch, 'Cora'),
    'GRAND, PubMed': partial(grand_epoch.epoch, 'PubMed'),
    **{
        ACCELERATE + name: work
        for name, work in (accelerated.WORK | messages.WORK).items()
    },
    **{BATCHES + name: work for name, work in batches.WORK.items()},
    **{OVERRIDES + name: work for name, work in overrides.WORK.items()},
    **{EXTRAS + name: work for name, work in extras.WORK.items()},
}
# Only here is it in doubt whether a second thread pays.
SHORT_HOPS = [
    f'{work}, {name}'
    for work, name in product(('Epoch', 'DAGNNProp', 'Training rows'), PLANETOID)
]
OWN_LOOPS = {'ours, own loop': 'Own loop', 'ours, layer alone': 'Layer alone'}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--device', choices=['cpu', 'cuda'], default='cpu')
    parser.add_argument('--threads', type=int, nargs='+', default=[2, 1])
    parser.add_argument('--only', default='', help='run the work with this in its name')
    parser.add_argument('--resume', action='store_true', help='skip what is saved')
    args = parser.parse_args(arguments)

    name, on_cpu = f'speed-{args.device}', args.device == 'cpu'
    counts = args.threads if on_cpu else args.threads[:1]
    rows = [row for row in read(name) if row['work'] in WORK]
    for threads, (work, measure) in product(counts, WORK.items()):
        key = {'work': work, 'threads': str(threads)}
        others = [row for row in rows if not key.items() <= row.items()]
        if threads != counts[0] and work not in SHORT_HOPS:
            continue
        if work.startswith((EXTRAS, OVERRIDES)) and not on_cpu:
            continue
        if args.only in work and not (args.resume and len(others) < len(rows)):
            print(work, threads, flush=True)
            torch.set_num_threads(threads)
            torch.manual_seed(0)
            torch.compiler.reset()
            rows = others + [key | row for row in measure(args.device)]
            rows.sort(
                key=lambda row: (-int(row['threads']), list(WORK).index(row['work']))
            )
            write(name, rows)

    for threads, group in groupby(read(name), lambda row: row['threads']):
        works = [list(same) for _, same in groupby(group, lambda row: row['work'])]
        lines = {ACCELERATE: against_each}
        lines |= dict.fromkeys((BATCHES, OVERRIDES, EXTRAS), against_one)
        for prefix, line in lines.items():
            chosen = [rows for rows in works if rows[0]['work'].startswith(prefix)]
            if chosen:
                publish(f'{prefix[:-2]}-{args.device}', list(map(line, chosen)))
            works = [rows for rows in works if rows not in chosen]
        table = [summary(rows[0], rows[0]['work'], rows) for rows in works]
        table[3:3] = [
            summary(row, row['work'].replace('Epoch', label), rows)
            for contender, label in OWN_LOOPS.items()
            for rows in works
            for row in rows
            if row['contender'] == contender
        ]
        if table:
            publish(f'{name}-{threads}' if on_cpu else name, table)


def against_each(rows: list[Row]) -> Row:
    """An accelerated model, which comes first, beside each form of PyG's."""
    ours = rows[0]
    ratios = {
        r['contender']: f'{float(r["ms"]) / float(ours["ms"]):.2f}×' for r in rows
    }
    return {
        'Work': ours['work'].removeprefix(ACCELERATE),
        'Ours, ms': float(ours['ms']),
        'Against PyG': ratios['PyG, edge_index'],
        'Compiled': ratios.get('PyG, compiled', ''),
        'Torch CSR': ratios.get('PyG, torch CSR', ''),
        'DGL': ratios.get('DGL', ''),
        'Peak MiB: ours / PyG': ' / '.join(f'{float(r["MiB"]):,.0f}' for r in rows[:2]),
    }


def against_one(rows: list[Row]) -> Row:
    ours, *rivals = rows
    ratios = (
        f'{float(r["ms"]) / float(ours["ms"]):.2f}× {r["contender"]}' for r in rivals
    )
    return {
        'Work': ours['work'].partition(': ')[2],
        'Ours, ms': float(ours['ms']),
        'Speed': '; '.join(ratios),
    }


def summary(ours: Row, work: str, rows: list[Row]) -> Row:
    """Ours beside the plainest rival and the fastest one."""
    rivals = [row for row in rows if not row['contender'].startswith('ours')]
    plain, best = rivals[0], min(rivals, key=lambda row: float(row['ms']))
    return {
        'Work': work,
        'Ours, ms': float(ours['ms']),
        'Against plain PyG': f'{float(plain["ms"]) / float(ours["ms"]):.1f}×',
        'Against the best rival': f'{float(best["ms"]) / float(ours["ms"]):.1f}×',
        'Best rival': best['contender'],
        'Peak MiB: ours / plain / best': ' / '.join(
            f'{float(row["MiB"]):,.0f}' for row in (ours, plain, best)
        ),
    }
