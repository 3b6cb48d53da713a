import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data
from torch_geometric.datasets import Amazon, Coauthor, Planetoid

from pyg_dagnn.cli import main
from pyg_dagnn.data import load_dataset, random_split, stratified_split


def parts(data):
    return [data[f'{name}_mask'] for name in ('train', 'val', 'test')]


@pytest.mark.parametrize(
    'name, kind, files',
    [
        ('Cora', Planetoid, 'ind.cora.{x,tx,allx,y,ty,ally,graph,test.index}'),
        ('Physics', Coauthor, 'ms_academic_phy.npz'),
        ('Photo', Amazon, 'amazon_electronics_photo.npz'),
    ],
)
def test_a_refused_download_says_which_files_go_where(
    name, kind, files, tmp_path, monkeypatch, capsys
):
    def refuse(*_, **__):
        raise ConnectionRefusedError

    monkeypatch.setattr(kind, 'url', 'http://127.0.0.1:9/')  # never the real host
    monkeypatch.setattr('socket.socket.connect', refuse)
    assert main(['train', '--dataset', name.lower(), '--root', str(tmp_path)]) == 1
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) <= 2
    assert files in lines[-1]
    assert str(tmp_path / name / 'raw') in lines[-1]


@pytest.fixture
def root(tmp_path):
    """A folder with a small graph in the place of CS."""
    A = scipy.sparse.eye(120, k=1, format='csr')
    fields = 'data', 'indices', 'indptr', 'shape'
    arrays = {f'{m}_{f}': getattr(A, f) for m in ('adj', 'attr') for f in fields}
    (raw := tmp_path / 'CS' / 'raw').mkdir(parents=True)
    np.savez(raw / 'ms_academic_cs.npz', labels=np.arange(120) % 2, **arrays)
    return tmp_path


@pytest.mark.parametrize('share', [0, 0.5])
def test_an_interrupted_first_load_is_made_good(root, share):
    expected = load_dataset('CS', root).to_dict()
    path = root / 'CS' / 'processed' / 'data.pt'
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    torch.testing.assert_close(load_dataset('CS', root).to_dict(), expected)


def test_first_loads_that_start_together_write_once(root, monkeypatch):
    process, calls = Coauthor.process, []

    def slowly(self):
        calls.append(self)
        time.sleep(0.2)
        process(self)

    monkeypatch.setattr(Coauthor, 'process', slowly)
    with ThreadPoolExecutor(3) as pool:
        graphs = list(pool.map(load_dataset, ['CS'] * 3, [root] * 3))
    assert [data.num_edges for data in graphs] == [238] * 3
    assert len(calls) == 1


def test_cora(data_root):
    data = load_dataset('cora', data_root)
    torch.testing.assert_close(data.x.sum(1), torch.ones(2708))
    assert [int(mask.sum()) for mask in parts(data)] == [140, 500, 1000]


def test_an_amazon_split_lies_in_the_largest_component(data_root):
    data = load_dataset('photo', data_root)
    train, val, test = parts(data)
    assert [data.y[m].bincount().tolist() for m in (train, val)] == [[20] * 8, [30] * 8]
    assert (train.int() + val + test).bincount().tolist() == [7650 - 7487, 7487]


def test_random_split():
    data = Data(y=torch.arange(2000) % 4, num_nodes=2000)
    train, val, test = parts(random_split(data, seed=1))
    assert data.y[train].bincount().tolist() == [20] * 4
    assert (val.sum(), test.sum(), (train | val | test).sum()) == (500, 1000, 1580)
    assert torch.equal(train, random_split(data, seed=1).train_mask)
    assert not torch.equal(train, random_split(data, seed=2).train_mask)


def test_stratified_split_copes_with_tiny_classes():
    y = torch.arange(-1, 5).repeat_interleave(torch.tensor([9, 1, 2, 2, 3, 50]))
    masks = parts(stratified_split(Data(y=y, num_nodes=len(y)), seed=0))
    counts = [y[mask].bincount().tolist() for mask in masks]
    assert counts == [[1, 1, 1, 1, 30], [0, 1, 0, 1, 10], [0, 0, 1, 1, 10]]
    with pytest.raises(ValueError, match='too few'):
        stratified_split(Data(y=torch.arange(3), num_nodes=3), seed=0)


def test_a_given_split_stands_and_lends_validation_nodes():
    test = torch.arange(30) >= 20
    data = Data(
        y=torch.arange(30) % 2,
        train_mask=~test,
        val_mask=test & False,
        test_mask=test,
        num_nodes=30,
    )
    split = stratified_split(data, seed=0)
    assert [int(mask.sum()) for mask in parts(split)] == [16, 4, 10]
    assert torch.equal(split.test_mask, test)
