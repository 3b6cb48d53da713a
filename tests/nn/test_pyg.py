"""The layers inside the rest of PyG."""

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import DataLoader, NeighborLoader
from torch_geometric.nn.models.basic_gnn import BasicGNN

from pyg_dagnn import DAGNN, GCN, DAGNNProp, GCNConv, SGConv, SSGConv, TAGConv
from tests.oracle import (
    build,
    dense_layer,
    needs_to_hetero,
    random_graph,
)

INDEX = random_graph()[0]
X = torch.randn(9, 3, generator=torch.Generator().manual_seed(0)).double()


@pytest.mark.parametrize(
    'ours, theirs, args',
    [
        (GCNConv, pyg.GCNConv, (3, 4)),
        (GCNConv, pyg.GCNConv, (-1, 4)),
        (GCN, pyg.GCN, (3, 4, 3, 2)),
        (SGConv, pyg.SGConv, (3, 2, 2)),
        (SGConv, pyg.SGConv, (-1, 2, 2)),
        (SSGConv, pyg.SSGConv, (3, 2, 0.1, 4)),
        (TAGConv, pyg.TAGConv, (3, 2)),
    ],
)
def test_a_seed_gives_pygs_weights_repr_and_state(ours, theirs, args):
    models, outs = [], []
    for cls in ours, theirs:
        torch.manual_seed(1)
        models.append(cls(*args))
        outs.append(models[-1](X.float(), INDEX))
        models[-1].reset_parameters()
    assert_close(*outs)
    assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)
    assert repr(models[0]) == repr(models[1])
    for source, target in models, models[::-1]:
        source.reset_parameters()
        target.load_state_dict(source.state_dict())
        assert_close(target(X.float(), INDEX), source(X.float(), INDEX))


def test_lazy_dagnn_prop():
    prop = DAGNNProp(-1, K=2).double()
    assert_close(prop(X, INDEX), dense_layer(prop, X, INDEX))
    assert prop.route(X, INDEX).name == 'fused'
    assert repr(DAGNNProp(3, K=2)) == 'DAGNNProp(3, K=2)'


@pytest.mark.parametrize('bias', [True, False])
@pytest.mark.parametrize('sparse', [True, False])
def test_dagnn_loads_the_authors_keys_and_the_bias_free_form(bias, sparse):
    shapes = {
        'lin1.weight': (5, 3),
        'lin1.bias': (5,),
        'lin2.weight': (2, 5),
        'lin2.bias': (2,),
    }
    shapes |= {'prop.proj.weight': (1, 2)} | ({'prop.proj.bias': (1,)} if bias else {})
    state = {key: torch.randn(shape).double() for key, shape in shapes.items()}
    model = DAGNN(3, 5, 2, K=4, bias=bias).double().eval()
    model.load_state_dict(state)
    hidden = (X @ state['lin1.weight'].t() + state['lin1.bias']).relu()
    logits = hidden @ state['lin2.weight'].t() + state['lin2.bias']
    got = model(X.to_sparse() if sparse else X, INDEX)
    assert_close(got, dense_layer(model.prop, logits, INDEX))


def test_sequential(cls):
    layer = build(cls)
    model = pyg.Sequential(
        'x, edge_index', [(layer, 'x, edge_index -> x'), torch.nn.ReLU(True)]
    )
    assert_close(model(X, INDEX), dense_layer(layer, X, INDEX).relu())


def test_basic_gnn(cls):
    class Model(BasicGNN):
        supports_edge_weight, supports_edge_attr = True, False

        def init_conv(self, in_channels, out_channels):
            return build(cls)

    model, graph = Model(3, 3, num_layers=2), random_graph()
    hidden = dense_layer(model.convs[0], X, *graph).relu()
    assert_close(model(X, *graph), dense_layer(model.convs[1], hidden, *graph))


@needs_to_hetero
def test_to_hetero(cls):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = build(cls)

        def forward(self, x, edge_index):
            return self.layer(x, edge_index)

    edges = {('v', 'a', 'v'): INDEX, ('v', 'b', 'v'): random_graph(seed=1)[0]}
    model = pyg.to_hetero(Model(), (['v'], list(edges)))
    want = sum(dense_layer(model.layer['__'.join(k)], X, v) for k, v in edges.items())
    assert_close(model({'v': X}, edges)['v'], want)


@needs_to_hetero
def test_to_hetero_on_dagnn_follows_train_and_eval():
    edges = {('v', 'a', 'v'): INDEX, ('v', 'b', 'v'): random_graph(seed=1)[0]}
    model = pyg.to_hetero(DAGNN(3, 8, 2).double(), (['v'], list(edges)))
    logits = model.lin2['v'](model.lin1['v'](X).relu())
    want = sum(
        dense_layer(model.prop['__'.join(k)], logits, v) for k, v in edges.items()
    )
    assert_close(model.eval()({'v': X}, edges)['v'], want)
    assert not torch.allclose(model.train()({'v': X}, edges)['v'], want)


def test_the_advice_for_a_bipartite_relation_works():
    relation, x = ('u', 'to', 'v'), {'u': X.float(), 'v': X[:2].float()}
    edges = {relation: torch.tensor([[8], [1]])}
    with pytest.raises(ValueError, match='torch_geometric.nn.GraphConv'):
        pyg.HeteroConv({relation: GCNConv(3, 4, add_self_loops=False)})(x, edges)
    assert pyg.HeteroConv({relation: pyg.GraphConv(3, 4)})(x, edges)['v'].shape == (
        2,
        4,
    )


def test_data_loader_batches(cls):
    layer = build(cls)
    graphs = [Data(X[:n], random_graph(n, 2 * n)[0]) for n in (3, 9, 5)]
    (batch,) = DataLoader(graphs, batch_size=3)
    want = torch.cat([dense_layer(layer, g.x, g.edge_index) for g in graphs])
    assert_close(layer(batch.x, batch.edge_index), want)


@pytest.mark.torch_sparse
def test_neighbor_loader(cls):
    layer = build(cls)
    for batch in NeighborLoader(Data(X, INDEX), [2, 2], batch_size=4):
        args = batch.x, batch.edge_index
        assert_close(layer(*args), dense_layer(layer, *args))


class ReferenceProp(pyg.MessagePassing):
    """DAGNN's blend on PyG's own propagation."""

    def __init__(self, channels, K):
        super().__init__()
        self.K, self.proj = K, torch.nn.Linear(channels, 1)

    def forward(self, x, edge_index):
        index, weight = pyg.conv.gcn_conv.gcn_norm(edge_index, None, len(x))
        hops = [x]
        for _ in range(self.K):
            hops.append(self.propagate(index, x=hops[-1], weight=weight))
        return sum(self.proj(hop).sigmoid() * hop for hop in hops)

    def message(self, x_j, weight):
        return weight[:, None] * x_j


@pytest.mark.parametrize('cls', [GCNConv, DAGNNProp, SGConv, TAGConv])
def test_gnn_explainer_finds_pygs_masks(cls):
    ours, theirs = cls(3, 3), getattr(pyg, cls.__name__, ReferenceProp)(3, 3)
    theirs.load_state_dict(ours.state_dict())
    masks = []
    for layer in ours, theirs:
        torch.manual_seed(1)
        config = {
            'mode': 'multiclass_classification',
            'task_level': 'node',
            'return_type': 'raw',
        }
        explainer = Explainer(
            layer, GNNExplainer(10), 'model', config, 'attributes', 'object'
        )
        explanation = explainer(X.float(), INDEX, index=0)
        masks.append((explanation.edge_mask, explanation.node_mask))
    assert masks[0][0].count_nonzero() > 0
    assert_close(*masks)
    assert ours.route(X, INDEX).name != 'hooks'
