import numpy as np
import pandas as pd
import pytest

from tests.oracle import communities


@pytest.fixture(autouse=True)
def short_league(monkeypatch):
    monkeypatch.setattr('pyg_dagnn.prediction.league.HEAT', 15)
    monkeypatch.setattr('pyg_dagnn.prediction.league.FINAL', 40)
    monkeypatch.setattr('pyg_dagnn.prediction.league.ROUNDS', 30)


@pytest.fixture
def tables():
    """Three communities, with a column of every kind. Only `age` hints at them."""
    data, random, n = communities(240), np.random.default_rng(0), 240
    y, words = data.y.numpy(), 'red green blue cat dog fish one two three'.split()
    nodes = pd.DataFrame(
        {
            'id': np.arange(n) + 1000,
            'age': np.where(
                np.arange(n) % 9, 30 + 5 * y + random.normal(0, 5, n), np.nan
            ),
            'paid': random.random(n) < 0.5,
            'city': random.choice(['Oslo', 'Rome', 'Lima', ''], n),
            'joined': pd.Timestamp('2020')
            + pd.to_timedelta(random.integers(999, size=n), 'D'),
            'bio': [' '.join(random.choice(words, 5)) for _ in range(n)],
            'name': [f'user{k}' for k in range(n)],
            'account_id': random.permutation(n) * 7,
            'planet': 'Earth',
            'kind': y,
            'split': np.array(['train', 'train', 'train', 'val', 'test'])[
                random.permutation(n) % 5
            ],
        }
    )
    edges = pd.DataFrame(
        data.edge_index.t().numpy() + 1000, columns=['source', 'target']
    )
    return nodes.sample(frac=1, random_state=0), edges
