import numpy as np
import pandas as pd
import pytest

from pyg_dagnn.data import ids


@pytest.mark.parametrize('known', [False, True])
@pytest.mark.parametrize('collide', [False, True])
def test_every_cell_gets_its_own_node(known, collide, monkeypatch):
    if collide:
        monkeypatch.setattr(ids, 'hash', len, raising=False)
    random, names = np.random.default_rng(0), [str(n) for n in range(300)]
    numbering = ids.Numbering(pd.Index(names, object) if known else None)
    for _ in range(30):
        want = random.choice(np.array(names, object), (40, 2))
        found = numbering.numbers(want + random.choice(['', ' '], want.shape))
        assert (np.array(list(numbering.nodes))[found] == want).all()
    strangers = numbering.numbers(np.array(['', 'new'], object))
    assert strangers.tolist() == [-1, -1 if known else len(numbering.nodes) - 1]
