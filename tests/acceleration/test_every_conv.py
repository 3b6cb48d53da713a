"""One contract for every convolution in PyG: its outputs, gradients and route."""

import copy
import inspect
from collections import Counter

import pytest
import torch
import torch_geometric.nn as pyg
from torch.fx.experimental import _config as shapes
from torch.nn import Linear
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from pyg_dagnn import accelerate, routes
from tests.acceleration.helpers import C, E, N, compare, edges, leaf, names

# All the others gain.
AS_IN_PYG = {
    'GENConv': 'its softmax over each channel needs all the messages',
    'RGATConv': 'it has gathered a matrix for each edge already',
    'PNAConv': 'it repeats x for each tower, and takes several aggregations',
}
CANNOT_RUN = {
    'MessagePassing': 'is abstract',
    'WLConv': 'hashes colours, and has neither messages nor gradients',
    'MeshCNNConv': 'takes only the graph of a triangle mesh',
    **dict.fromkeys(['GravNetConv', 'DynamicEdgeConv', 'XConv'], 'needs torch-cluster'),
    **dict.fromkeys(['CuGraphSAGEConv', 'CuGraphGATConv'], 'needs cuGraph'),
    'CuGraphRGCNConv': 'needs cuGraph',
    'FusedGATConv': 'needs dgNN',
    'SplineConv': 'needs torch-spline-conv',
    'PANConv': 'takes a SparseTensor in float32',
}
WITH_EDGE_FEATURES = """
    CGConv GATConv GATv2Conv GENConv GINEConv GMMConv GeneralConv HEATConv NNConv
    PDNConv PNAConv RGATConv ResGatedGraphConv TransformerConv
""".split()
RELATIONS = [('a', 'to', 'b'), ('b', 'to', 'a'), ('a', 'to', 'a')]


def settings(name):
    """Values by name for what a constructor requires, and what some layers need."""
    required = {
        'in_channels': C,
        'out_channels': 4,
        'channels': C,
        'hidden_channels': 5,
        'K': 3,
        'num_layers': 2,
        'alpha': 0.2,
        'num_relations': 3,
        'first_aggr': True,
        'dim': 3,
        'kernel_size': 2,
        'aggregators': ['mean', 'max'],
        'scalers': ['identity'],
        'deg': torch.tensor([1, 3, 2]),
        'edge_dim': C,
        'metadata': (['a', 'b'], RELATIONS),
        'num_node_types': 3,
        'num_edge_types': 3,
        'edge_type_emb_dim': 2,
        'edge_attr_emb_dim': 2,
        'nn': Linear(C, 4),
        'conv': pyg.SAGEConv(C, C),
        'convs': {relation: pyg.SAGEConv(C, 4) for relation in RELATIONS},
        'mlp_h': Linear(C, 3),
        'mlp_f': Linear(C + 3, C),
        'mlp_g': Linear(C, C),
    }
    own = {
        'EGConv': {'num_heads': 2},
        'EdgeConv': {'nn': Linear(2 * C, 4)},
        'CGConv': {'dim': C},
        'GeneralConv': {'in_edge_channels': C},
        'GatedGraphConv': {'out_channels': C},
        'NNConv': {'nn': Linear(C, C * 4)},
    }
    parameters = inspect.signature(getattr(pyg, name)).parameters
    values = {
        key: required[key]
        for key, parameter in parameters.items()
        if key in required and parameter.default is parameter.empty
    }
    if name in WITH_EDGE_FEATURES and 'edge_dim' in parameters:
        values['edge_dim'] = C
    if 'heads' in parameters and name != 'HypergraphConv':
        values['heads'] = 2
    return values | own.get(name, {})


def arguments(name, weighted):
    values = {
        'x': leaf(N, 3, C) if name == 'DNAConv' else leaf(N, C),
        'x_0': leaf(N, C),
        'pos': leaf(N, 3),
        'normal': leaf(N, 3).detach(),
        'edge_index': edges(),
        'hyperedge_index': edges(),
        'pos_edge_index': edges(),
        'neg_edge_index': edges(seed=1),
        'edge_type': torch.arange(E) % 3,
        'node_type': torch.arange(N) % 3,
        'x_dict': {'a': leaf(N, C), 'b': leaf(N, C)},
        'edge_index_dict': {r: edges(seed=n) for n, r in enumerate(RELATIONS)},
    }
    if name in WITH_EDGE_FEATURES:
        values['edge_attr'] = leaf(E, 3 if name == 'GMMConv' else C)
    if (
        weighted and name != 'FAConv'
    ):  # which takes weights only if it does not normalise
        values['edge_weight'] = (
            torch.rand(E).double().requires_grad_(weighted == 'learned')
        )
    if name == 'PPFConv':  # a self-loop's angles have no gradient
        values['pos'].requires_grad_(False)
    if name == 'HeteroConv':
        return {key: values[key] for key in ('x_dict', 'edge_index_dict')}
    parameters = inspect.signature(getattr(pyg, name).forward).parameters
    return {key: values[key] for key in parameters if key in values}


@pytest.mark.parametrize('weighted', [None, 'constant', 'learned'])
@pytest.mark.parametrize('name', sorted({*pyg.conv.__all__} - {*CANNOT_RUN}))
def test_it_gives_pygs_numbers_on_the_route_that_is_pinned(name, weighted):
    layer = getattr(pyg, name)(**settings(name))
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    found = compare(layer, **arguments(name, weighted))
    assert names(found) == {'pyg' if name in AS_IN_PYG else 'fused'}, found


@pytest.mark.real_sizes
@pytest.mark.parametrize('name', sorted({*pyg.conv.__all__} - {*CANNOT_RUN}))
def test_it_gives_pygs_numbers_at_the_real_thresholds(name):
    """Copies of the small graph, side by side."""
    count = 2000

    def repeated(key, x):
        if isinstance(x, dict):
            return {k: repeated(key, value) for k, value in x.items()}
        if 'edge_index' in key:
            return (x[..., None] + N * torch.arange(count)).flatten(1)
        x = x.detach().repeat_interleave(count, 0)
        if x.is_floating_point():
            x = torch.randn_like(x).requires_grad_(key not in ('pos', 'normal'))
        return x

    given = {key: repeated(key, x) for key, x in arguments(name, None).items()}
    if name == 'GPSConv':  # or it attends from each node to each
        given['batch'] = torch.arange(N * count) // N
    found = compare(getattr(pyg, name)(**settings(name)), **given, calls=1)
    assert names(found) == {'pyg' if name in AS_IN_PYG else 'fused'}, found


# PyG itself needs the numbers in these.
NOT_ON_META = {'ClusterGCNConv', 'HEATConv', 'HypergraphConv', 'RGCNConv'}
VIEWS = {'aten::as_strided', 'aten::t', 'aten::transpose'}  # which launch nothing


@pytest.mark.parametrize(
    'name', sorted({*pyg.conv.__all__} - {*CANNOT_RUN, *NOT_ON_META})
)
def test_on_pygs_route_a_device_gets_only_pygs_operations(name):
    """Any read by the host fails on `meta`, which holds no numbers."""
    layer = getattr(pyg, name)(**settings(name)).double().to('meta')
    given = tree_map(lambda x: x.to('meta'), arguments(name, 'constant'))
    want = operations(layer, given)
    assert want and operations(accelerate(layer), given) == want


@shapes.patch(meta_nonzero_assume_all_nonzero=True)
def operations(layer, given):
    """From a profile, since we would notice a dispatch mode."""
    inputs = [x for x in (*layer.parameters(), *tree_leaves(given)) if x.requires_grad]
    for _ in range(2):  # torch prepares some operators at their first call
        with torch.profiler.profile() as profile:
            out = sum(x.sum() for x in tree_leaves(layer(**given)))
            torch.autograd.grad(out, inputs, allow_unused=True)
    called = (event.name for event in profile.events() if event.name not in VIEWS)
    return Counter(name for name in called if name.startswith('aten::'))


OPTIONS = [{}, {'cached': True}, {'improved': True}, {'add_self_loops': False}]
OPTIONS += [{'normalize': False}, {'dropout': 0.5}]
OF_ANY_LAYER = [{'aggr': 'mean'}, {'flow': 'target_to_source'}]


@pytest.mark.parametrize(
    'name, options',
    [
        (name, options)
        for name in ['APPNP', 'GCNConv', 'LGConv', 'SGConv', 'SSGConv', 'TAGConv']
        for options in OPTIONS + OF_ANY_LAYER
        if options in OF_ANY_LAYER
        or options.keys() <= inspect.signature(getattr(pyg, name)).parameters.keys()
    ],
    ids=str,
)
@pytest.mark.filterwarnings('error::UserWarning')
def test_pygs_namesakes_of_our_layers(name, options):
    cls = getattr(pyg, name)
    for weighted in None, 'constant':
        (route,) = compare(
            cls(**settings(name), **options), **arguments(name, weighted)
        ).values()
        keeps_x = 'cached' in options and 'SGConv' in name
        assert (f'our {name}' in route.reason) != (keeps_x or 'dropout' in options)


@pytest.mark.parametrize('autoscale', [False, True])
def test_correct_and_smooth(autoscale):
    plain, guess = (
        pyg.CorrectAndSmooth(5, 0.8, 5, 0.7, autoscale),
        torch.rand(N, 3).softmax(1),
    )
    fast, known = accelerate(copy.deepcopy(plain)), torch.arange(N) % 2 == 0
    labels = (torch.arange(N)[known] % 3, known, edges())
    assert_close(*(m.smooth(m.correct(guess, *labels), *labels) for m in (fast, plain)))
    assert routes(fast)['prop2'] == ('fused', 'it runs as our LabelPropagation')
    compare(pyg.LabelPropagation(3, 0.9), torch.arange(N) % 3, edges(), known)
