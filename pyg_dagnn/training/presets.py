"""The settings and the results of the DAGNN paper (Liu, Gao and Ji, KDD 2020)."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch.nn import Module
from torch_geometric.nn import MLP

from pyg_dagnn.nn import DAGNN, GCN
from pyg_dagnn.nn.models import check_dropout
from pyg_dagnn.training.config import TrainConfig, check_count

MODELS = ('dagnn', 'gcn', 'mlp')


@dataclass(frozen=True)
class Recipe:
    """A model's kind and size, and how to train it. Only DAGNN reads `K`."""

    model: str = 'dagnn'
    hidden: int = 64
    dropout: float = 0.5
    K: int = 10
    config: TrainConfig = field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise ValueError(f'Unknown model {self.model!r}. Choose from {MODELS}.')
        check_count('hidden', self.hidden, 1)
        check_count('K', self.K, 0)
        check_dropout(self.dropout)

    def but(self, **changes: Any) -> 'Recipe':
        """A copy with other values for its own settings or for those of `config`."""
        own = {name: changes.pop(name) for name in vars(self) if name in changes}
        return replace(self, **own, config=replace(self.config, **changes))

    def build(self, features: int, classes: int, cached: bool = True) -> Module:
        if self.model == 'dagnn':
            return DAGNN(features, self.hidden, classes, self.K, self.dropout, cached)
        if self.model == 'gcn':
            return GCN(features, self.hidden, 2, classes, self.dropout, cached=cached)
        return MLP([features, self.hidden, classes], dropout=self.dropout, norm=None)


# Kipf and Welling's protocol.
_SHORT = TrainConfig(weight_decay=5e-4, epochs=200, early_stopping=10)
_BASELINES = {
    'gcn': Recipe('gcn', hidden=16, config=_SHORT),
    'mlp': Recipe('mlp', config=_SHORT),
}
_DAGNN = {
    'Cora': Recipe(dropout=0.8),
    'CiteSeer': Recipe(config=TrainConfig(weight_decay=0.02)),
    'PubMed': Recipe(dropout=0.8, K=20),
}
# Chosen on validation nodes by `python -m benchmarks consistency`.
_CONSISTENT: dict[str, dict[str, float]] = {
    'Cora': {'temperature': 0.15, 'weight_decay': 0.002},
    'CiteSeer': {
        'temperature': 0.15,
        'drop_node': 0.25,
        'dropout': 0.2,
        'passes': 4,
        'epochs': 2000,
    },
    'PubMed': {'temperature': 0.3},
}


def preset(dataset: str, model: str = 'dagnn', consistency: bool = False) -> Recipe:
    """The paper's recipe for a Planetoid data set, and a general one otherwise."""
    recipe = Recipe(model, config=TrainConfig(weight_decay=5e-4, epochs=400))
    if dataset in _DAGNN:
        recipe = _DAGNN[dataset] if model == 'dagnn' else _BASELINES[model]
    elif (dataset, model) == ('digits', 'dagnn'):  # three labels a class overfit fast
        recipe = recipe.but(weight_decay=0.05, K=20, dropout=0.2)
    if not consistency:
        return recipe
    tuned = _CONSISTENT.get(dataset, {}) if model == 'dagnn' else {}
    return recipe.but(**{'consistency': 1.0} | tuned)


# Table 2: test accuracy in percent and its standard deviation, over 100 runs.
_COLUMNS = [(name, split) for name in _DAGNN for split in ('public', 'random')]
_TABLE = {
    'mlp': ([61.6, 59.8, 61.0, 58.8, 74.2, 70.1], [0.6, 2.4, 1.0, 2.2, 0.7, 2.4]),
    'gcn': ([81.3, 79.1, 71.1, 68.2, 78.8, 77.1], [0.8, 1.8, 0.7, 1.6, 0.6, 2.7]),
    'gat': ([83.1, 80.8, 70.8, 68.9, 79.1, 77.8], [0.4, 1.6, 0.5, 1.7, 0.4, 2.1]),
    'appnp': ([83.3, 81.9, 71.8, 69.8, 80.1, 79.5], [0.5, 1.4, 0.4, 1.7, 0.2, 2.2]),
    'sgc': ([81.7, 80.4, 71.3, 68.7, 78.9, 76.8], [0.1, 1.8, 0.2, 2.1, 0.1, 2.6]),
    'dagnn': ([84.4, 83.7, 73.3, 71.2, 80.5, 80.1], [0.5, 1.4, 0.6, 1.4, 0.5, 1.7]),
}
PUBLISHED = {
    (model, *column): (mean, deviation)
    for model, row in _TABLE.items()
    for column, mean, deviation in zip(_COLUMNS, *row)
}
