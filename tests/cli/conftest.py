import numpy as np
import pandas as pd
import pytest

from tests.oracle import communities


@pytest.fixture
def nodes(tmp_path):
    """Write edges.csv and nodes.csv: weak features on wild scales, telling edges."""
    data, random = communities(240), np.random.default_rng(0)
    y, ids = data.y.numpy(), np.array(['=1+1', *(f'{n:03}' for n in range(1, 240))])
    table = pd.DataFrame({'id': ids})
    table['time'] = 1.7e12 + (y == 0) + random.normal(0, 0.7, 240)
    table['debt'] = -1e-6 * ((y == 1) + random.normal(0, 0.7, 240))
    table['noise'] = 1e5 * random.standard_cauchy(240)
    table['topic'] = np.array(['cat', '=dog', 'EU'])[y]
    table.assign(topic=table.topic.where(table.index < 200)).to_csv(
        tmp_path / 'nodes.csv', index=False
    )
    edges = pd.DataFrame(ids[data.edge_index.t()], columns=['source', 'target'])
    edges.to_csv(tmp_path / 'edges.csv', index=False)
    return table
