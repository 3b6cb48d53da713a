"""The models that the command trains, their settings, and the published results."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from torch.nn import Module

from pyg_dagnn.data.datasets import LARGER, PLANETOID
from pyg_dagnn.nn import APPNP, DAGNN, GCN, GRAND, GPRProp, SGConv
from pyg_dagnn.nn.boosted_trees import BoostedTrees
from pyg_dagnn.nn.models import MLP, Decoupled
from pyg_dagnn.nn.residual import LabelSpreading, Residual
from pyg_dagnn.training.config import TrainConfig, check_count, check_number

MAX_HIDDEN = 1_000_000
MAX_K = 10_000  # Ctrl-C waits for the K hops of one call


@dataclass(frozen=True)
class Recipe:
    """A model's kind and size, and how to train it."""

    model: str = 'dagnn'
    hidden: int = 64
    dropout: float = 0.5
    K: int = 10
    config: TrainConfig = field(default_factory=TrainConfig)
    alpha: float = 0.1
    batch_norm: bool = False
    input_dropout: float = 0.5
    node_dropout: float = 0.5
    hops_on: str = 'features'

    def __post_init__(self) -> None:
        if self.model not in _KINDS:
            raise ValueError(
                f'Unknown model {self.model!r}. Choose from {", ".join(MODELS)}.'
            )
        check_count(self, 'hidden', 1, MAX_HIDDEN)
        check_count(self, 'K', 0, MAX_K)
        for name in 'dropout', 'alpha', 'input_dropout', 'node_dropout':
            check_number(self, name, 1)
        object.__setattr__(self, 'model', str(self.model))

    def describe(self) -> dict[str, Any]:
        """The settings, with None for those that the model does not have."""
        absent = vars(self).keys() - {'model', 'config', *_KINDS[self.model].reads}
        return asdict(self) | dict.fromkeys(absent)

    def but(self, **changes: Any) -> 'Recipe':
        """A copy with other values for its own settings or for those of `config`."""
        own = {name: changes.pop(name) for name in vars(self) if name in changes}
        return replace(self, **own, config=replace(self.config, **changes))

    def build(self, features: int, classes: int, cached: bool = True) -> Module:
        model = _KINDS[self.model].build(self, features, classes, cached)
        # Features are float32, whatever torch's default. Trees have types of their own.
        return model if isinstance(model, BoostedTrees) else model.float()


class Model(NamedTuple):
    build: Callable[[Recipe, int, int, bool], Module]  # features, classes, cached
    reads: tuple[str, ...]  # these settings of a recipe
    presets: dict[str, dict[str, Any]]  # by data set, on top of those for 'any'
    from_structure: bool = False  # it needs no features, and the whole graph


def _decoupled(prop: Any, r: Recipe, n: int, classes: int, cached: bool) -> Module:
    make_prop = partial(prop, r.K, r.alpha, cached=cached)
    return Decoupled(n, r.hidden, classes, r.dropout, make_prop)


def _dagnn(r: Recipe, n: int, classes: int, cached: bool) -> Module:
    norm = 'batch_norm' if r.batch_norm else None
    return DAGNN(n, r.hidden, classes, r.K, r.dropout, cached, norm)


def _grand(r: Recipe, n: int, classes: int, cached: bool) -> Module:
    noise = r.node_dropout, r.input_dropout, r.dropout
    return GRAND(
        n, r.hidden, classes, r.K, *noise, r.batch_norm, r.hops_on, cached=cached
    )


def _residual(labels: bool, r: Recipe, n: int, classes: int, cached: bool) -> Module:
    return Residual(n, r.hidden, classes, r.K, r.dropout, labels, cached)


def _trees(labels: bool, r: Recipe, n: int, classes: int, _: bool) -> Module:
    return BoostedTrees(n, classes, r.K, labels)


_BOOSTING = {'any': {'K': 2, 'lr': 0.05}}
_BLOCKS = {'any': {'hidden': 32, 'K': 2, 'dropout': 0.2, 'weight_decay': 0}}
_KIPF = {'epochs': 200, 'early_stopping': 10}  # Kipf and Welling's protocol
_SGC = {'epochs': 100, 'early_stopping': 0}
_LARGER: dict[str, dict[str, Any]] = {
    'CS': {'weight_decay': 0, 'dropout': 0.8},
    'Physics': {'weight_decay': 0, 'dropout': 0.8},
    'Computers': {'epochs': 1000, 'weight_decay': 5e-5},
    'Photo': {'epochs': 1000, 'weight_decay': 5e-5},
}
# As published (Feng et al. 2020). Cora's settings serve for any other graph.
GRAND_PAPER: dict[str, dict[str, Any]] = {
    'any': {'hidden': 32, 'K': 8, 'consistency': 1, 'passes': 4, 'ramp': 0}
    | {'weight_decay': 5e-4, 'epochs': 5000, 'early_stopping': 0, 'patience': 200},
    'Cora': {},
    'CiteSeer': {'K': 2, 'passes': 2, 'input_dropout': 0, 'dropout': 0.2}
    | {'temperature': 0.3, 'consistency': 0.7},
    'PubMed': {'K': 5, 'input_dropout': 0.6, 'dropout': 0.8, 'temperature': 0.2}
    | {'batch_norm': True, 'lr': 0.2, 'patience': 100},
}
# Chosen on validation nodes by `python -m benchmarks grand`.
_GRAND = GRAND_PAPER | {
    'Cora': {'hops_on': 'hidden', 'input_dropout': 0.7, 'node_dropout': 0.1},
    'CiteSeer': GRAND_PAPER['CiteSeer'] | {'passes': 4, 'node_dropout': 0.3},
    'PubMed': GRAND_PAPER['PubMed'] | {'temperature': 0.1, 'input_dropout': 0.7},
}
MODELS = {
    'dagnn': Model(
        _dagnn,
        ('hidden', 'dropout', 'K', 'batch_norm'),
        {
            'Cora': {'epochs': 1000, 'weight_decay': 0.005, 'dropout': 0.8},
            'CiteSeer': {'epochs': 1000, 'weight_decay': 0.02},
            'PubMed': {'epochs': 1000, 'weight_decay': 0.005, 'dropout': 0.8, 'K': 20},
            'CS': _LARGER['CS'] | {'K': 5, 'epochs': 1000},
            'Physics': _LARGER['Physics'] | {'K': 5, 'epochs': 1000},
            'Computers': _LARGER['Computers']
            | {'K': 5, 'epochs': 3000, 'early_stopping': 300},
            'Photo': {'K': 5, 'epochs': 1000},
            # Three labels a class overfit fast.
            'digits': {'weight_decay': 0.05, 'dropout': 0.2, 'K': 20},
        },
    ),
    'gcn': Model(
        lambda r, n, c, cached: GCN(n, r.hidden, 2, c, r.dropout, cached=cached),
        ('hidden', 'dropout'),
        dict.fromkeys(PLANETOID, _KIPF | {'hidden': 16}) | _LARGER,
    ),
    'mlp': Model(
        lambda r, n, c, _: MLP(n, r.hidden, c, r.dropout),
        ('hidden', 'dropout'),
        dict.fromkeys(PLANETOID, _KIPF) | _LARGER | {'CS': {}, 'Physics': {}},
    ),
    'appnp': Model(
        partial(_decoupled, APPNP),
        ('hidden', 'dropout', 'K', 'alpha'),
        dict.fromkeys(PLANETOID, _KIPF),
    ),
    'sgc': Model(
        # Its cache holds the features, so it would never see nodes dropped.
        lambda r, n, c, cached: SGConv(n, c, r.K, cached and not r.config.drop_node),
        ('K',),
        {
            'any': {'K': 2, 'lr': 0.2},
            'Cora': _SGC | {'weight_decay': 1.3e-5},
            'CiteSeer': _SGC | {'weight_decay': 2.4e-5},
            'PubMed': _SGC | {'weight_decay': 5.9e-5},
        },
    ),
    'gpr': Model(partial(_decoupled, GPRProp), ('hidden', 'dropout', 'K', 'alpha'), {}),
    'grand': Model(
        _grand,
        (
            'hidden',
            'dropout',
            'K',
            'batch_norm',
            'input_dropout',
            'node_dropout',
            'hops_on',
        ),
        _GRAND,
    ),
    'residual': Model(
        partial(_residual, False), ('hidden', 'dropout', 'K'), _BLOCKS, True
    ),
    'residual-labels': Model(
        partial(_residual, True), ('hidden', 'dropout', 'K'), _BLOCKS, True
    ),
    'labelprop': Model(
        lambda r, _, c, cached: LabelSpreading(c, r.K, r.alpha, cached),
        ('K', 'alpha'),
        {'any': {'lr': 0.1, 'weight_decay': 0}},
        True,
    ),
}
# These enter `auto` alone, since most settings of a network mean nothing to them.
TREES = {
    'trees': Model(partial(_trees, False), ('K',), _BOOSTING, True),
    'trees-labels': Model(partial(_trees, True), ('K',), _BOOSTING, True),
}
_KINDS = MODELS | TREES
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
    presets = _KINDS[model].presets
    recipe = recipe.but(**presets.get('any', {}) | presets.get(dataset, {}))
    if not consistency or recipe.config.consistency:
        return recipe
    tuned = _CONSISTENT.get(dataset, {}) if model == 'dagnn' else {}
    return recipe.but(**{'consistency': 1.0} | tuned)


# Table 2 of the DAGNN paper (Liu, Gao and Ji, KDD 2020): test accuracy in percent and
# its standard deviation, over 100 runs.
_COLUMNS = [(name, split) for name in PLANETOID for split in ('public', 'random')]
_TABLE = {
    'mlp': ([61.6, 59.8, 61.0, 58.8, 74.2, 70.1], [0.6, 2.4, 1.0, 2.2, 0.7, 2.4]),
    'gcn': ([81.3, 79.1, 71.1, 68.2, 78.8, 77.1], [0.8, 1.8, 0.7, 1.6, 0.6, 2.7]),
    'gat': ([83.1, 80.8, 70.8, 68.9, 79.1, 77.8], [0.4, 1.6, 0.5, 1.7, 0.4, 2.1]),
    'appnp': ([83.3, 81.9, 71.8, 69.8, 80.1, 79.5], [0.5, 1.4, 0.4, 1.7, 0.2, 2.2]),
    'sgc': ([81.7, 80.4, 71.3, 68.7, 78.9, 76.8], [0.1, 1.8, 0.2, 2.1, 0.1, 2.6]),
    'dagnn': ([84.4, 83.7, 73.3, 71.2, 80.5, 80.1], [0.5, 1.4, 0.6, 1.4, 0.5, 1.7]),
}
PUBLISHED = {
    (model, *column): f'{mean} ± {deviation}'
    for model, row in _TABLE.items()
    for column, mean, deviation in zip(_COLUMNS, *row)
}
_TABLE_3 = {
    'mlp': ('88.3', '88.9', '44.9', '69.6'),
    'gcn': ('91.1', '92.8', '82.6', '91.2'),
    'dagnn': ('92.8 ± 0.9', '94.0 ± 0.6', '84.5 ± 1.2', '92.0 ± 0.8'),
}
PUBLISHED |= {
    (model, name, 'random'): figure
    for model, row in _TABLE_3.items()
    for name, figure in zip(LARGER, row)
}
