from pathlib import Path

import numpy as np
import pandas as pd
import pytest

QUICK = 'embed deepwalk --edges edges.csv --dim 8 --walks-per-node 10 --threads 1'


@pytest.fixture(autouse=True)
def restore_threads(set_threads):
    pass


def test_the_formats_agree_and_the_csv_trains(run, nodes):
    nodes[['id', 'topic']].to_csv('labels.csv', index=False)
    assert (
        run(f'{QUICK} --out v.npz --labels labels.csv --plot v.png --json')['micro_f1']
        > 0.9
    )
    run(f'{QUICK} --out v.txt')
    run(f'{QUICK} --out v.csv')
    saved = np.load('v.npz')
    head, *rows = (line.split(' ') for line in Path('v.txt').read_text().splitlines())
    assert head == ['240', '8']
    assert [row[0] for row in rows] == list(saved['ids']) and set(saved['ids']) == set(
        nodes.id
    )
    assert np.array_equal(
        np.array([row[1:] for row in rows], np.float32), saved['vectors']
    )

    table = pd.read_csv('v.csv', dtype={'id': str})
    assert np.array_equal(table.iloc[:, 1:].to_numpy(np.float32), saved['vectors'])
    table['topic'] = nodes.set_index('id').topic[saved['ids']].values
    table.to_csv('nodes.csv', index=False)
    report = run(
        'train --edges edges.csv --nodes nodes.csv --label topic --epochs 50 --json'
    )
    assert report['test_accuracy'] > 0.9
    assert not list(Path().glob('.*'))


@pytest.mark.parametrize('method', ['node2vec', 'line', 'struc2vec', 'sdne'])
def test_ids_with_gaps_get_one_row_each(run, method):
    Path('edges.txt').write_text('10005 16746\n16746 12\n')
    run(f'embed {method} --edges edges.txt --out v.npz --dim 8')
    saved = np.load('v.npz')
    assert (list(saved['ids']), saved['vectors'].shape) == (
        ['12', '10005', '16746'],
        (3, 8),
    )


@pytest.mark.parametrize(
    'flags, message',
    [
        ('--out v.txt', 'has a space'),
        ('--out v.bin', 'must end in'),
        ('--out v.csv --q 0', 'q must'),
    ],
)
def test_errors_come_before_the_work(run, flags, message):
    Path('edges.csv').write_text('source,target\nNew York,Oslo\n')
    assert message in run(f'embed node2vec --edges edges.csv {flags}')


def test_weights_too_small_for_float32(run, tmp_path):
    vectors = []
    for weight in 1, 1e-50:
        rows = (f'{n},{(n + 1) % 9},{weight}\n' for n in range(9))
        (tmp_path / 'edges.csv').write_text('source,target,weight\n' + ''.join(rows))
        run('embed line --edges edges.csv --out out.npz --dim 8 --threads 1')
        vectors.append(np.load('out.npz')['vectors'])
    assert np.allclose(*vectors, atol=1e-5) and vectors[0].any()


def test_parquet_and_a_wide_table_of_labels(run, nodes):
    out = run(f'{QUICK} --out v.parquet --labels nodes.csv --label topic')
    assert 'id: id; label: topic' in out
    assert pd.read_parquet('v.parquet').set_index('id').shape == (240, 8)
    assert 'with --label' in run(f'{QUICK} --out v.csv --labels nodes.csv')
