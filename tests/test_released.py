"""Files of releases: d00bef8 wrote released/, 5e745e0 *-v2, 712702e *-v3, and
9346ac4 *-v4."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import pyg_dagnn
from pyg_dagnn import NodePredictor

RELEASED = Path(__file__).parent / 'released'


@pytest.mark.parametrize('script', [False, True])
def test_pickled_modules(script):
    saved = torch.load(RELEASED / 'modules.pt', weights_only=False)
    for module, want in zip(saved['modules'], saved['outputs'], strict=True):
        module = torch.jit.script(module) if script else module
        assert_close(module(*saved['inputs']), want)


@pytest.mark.parametrize('version', [2, 3, 4])
def test_every_module_pickled_by_a_later_release(version):
    saved = torch.load(RELEASED / f'modules-v{version}.pt', weights_only=False)
    for module, want in zip(saved['modules'], saved['outputs'], strict=True):
        assert_close(module(*saved['inputs']), want)


def second_tables():
    random, n = np.random.default_rng(0), np.arange(60)
    nodes = pd.DataFrame({'id': n, 'size': random.normal(size=60).round(3)})
    nodes['city'] = np.array(['Oslo', 'Rome', 'Lima'])[n % 3]
    nodes['day'] = [f'{k % 28 + 1}.{k % 12 + 1}.2020' for k in n]
    nodes['price'] = nodes['size'] + n % 3
    return nodes, pd.DataFrame({'source': n, 'target': (n + 3) % 60})


@pytest.mark.parametrize('name', ['model-v2.pt', 'predictor-v2.pickle'])
def test_a_predictor_of_the_second_release(name):
    if name.endswith('.pt'):
        predictor = NodePredictor.load(RELEASED / name)
    elif pd.__version__ < '3':
        pytest.skip('pandas 3 wrote its tables')
    else:
        predictor = pickle.loads((RELEASED / name).read_bytes())
        assert predictor.explain().index[0] in ('size', 'city')
    want = json.loads((RELEASED / 'predictions-v2.json').read_text())
    assert predictor.predict(*second_tables()).value.tolist() == pytest.approx(
        want, abs=1e-5
    )


def test_a_model_of_the_third_release(tmp_path):
    nodes, edges = second_tables()
    nodes['id'] = 'patient-' + nodes.id.astype(str)
    edges = 'patient-' + edges[(edges != 7).all(axis=1)].astype(str)
    predictor = NodePredictor.load(RELEASED / 'model-v3.pt')
    want = json.loads((RELEASED / 'predictions-v3.json').read_text())
    got = predictor.predict(nodes, edges).probability.tolist()
    assert got == pytest.approx(want, abs=1e-5)
    # That release took merge='sum' without weights, and did not count.
    predictor._fitted().schema.reading['merge'] = 'sum'
    repeated = pd.concat([edges, edges[:9]])
    assert predictor.predict(nodes, repeated).probability.tolist() == got
    predictor.save(tmp_path / 'model.pt')
    assert b'patient' not in (tmp_path / 'model.pt').read_bytes()


def test_a_model_of_the_fourth_release_predicts_and_sheds_its_stray_cell(tmp_path):
    nodes, edges = second_tables()
    nodes['id'], edges = (
        'patient-' + nodes.id.astype(str),
        'patient-' + edges.astype(str),
    )
    nodes['dose'] = ['refused it' if n == 5 else str(n % 7) for n in range(60)]
    nodes['doctor'] = nodes.id[np.arange(60) % 4].to_numpy()
    want = json.loads((RELEASED / 'predictions-v4.json').read_text())
    for path in RELEASED / 'model-v4.pt', tmp_path / 'model.pt':
        predictor = NodePredictor.load(path)
        got = predictor.predict(nodes, edges).value.tolist()
        assert got == pytest.approx(want, abs=1e-5)
        predictor.save(tmp_path / 'model.pt')
    assert b'refused' not in path.read_bytes()


def test_a_sparse_tensor_of_the_fourth_release():
    saved = torch.load(RELEASED / 'sparse-v4.pt', weights_only=False)
    assert_close(saved['matrix'] @ saved['x'], saved['product'])


def test_a_checkpoint_of_the_second_release_resumes_to_its_result(run):
    shutil.copy(RELEASED / 'checkpoint-v2.pt', 'checkpoint.pt')
    # Without dropout: its masks followed SciPy's order of the nodes, which varies.
    flags = '--hidden 4 --K 2 --dropout 0 --epochs 14 --checkpoint checkpoint.pt'
    assert run(f'train {flags} --json')['test_accuracy'] == pytest.approx(332 / 1500)
    losses = torch.load('checkpoint.pt')['history'][-1][:2]
    assert losses == pytest.approx([2.107329, 2.147828], abs=1e-5)


def test_the_version_is_the_same_everywhere(pytestconfig):
    root, version = pytestconfig.rootpath, pyg_dagnn.__version__
    assert f'version: {version}\n' in (root / 'CITATION.cff').read_text()
    assert (root / 'CHANGELOG.md').read_text().split('\n## ')[1].startswith(version)


def test_no_torch_is_allowed_on_which_a_file_can_run_code(pytestconfig):
    """CVE-2026-24747 is a hole in `weights_only=True` before torch 2.10."""
    text = (pytestconfig.rootpath / 'setup.cfg').read_text()
    assert tuple(map(int, re.findall(r'torch>=(\d+)\.(\d+)', text)[0])) >= (2, 10)
