"""Whatever torch can do with x_j gives what it gives for the plain tensor.

The functions and their inputs are torch's own table of them.
"""

import itertools
import warnings

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import settings
from torch import Tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch.utils.dlpack import from_dlpack, to_dlpack

from pyg_dagnn import accelerate, cost, internals
from pyg_dagnn.acceleration.messages.stand_in import StandIn
from pyg_dagnn.acceleration.messages.vocabulary import IN_PLACE, SPELLINGS
from tests.acceleration.helpers import C, Custom, N, compare, edges, leaf

with warnings.catch_warnings(), torch.backends.__allow_nonbracketed_mutation():
    warnings.simplefilter('ignore')
    from torch.testing._internal.common_methods_invocations import op_db
settings.load_profile('seeded')  # torch's tests have loaded their own

pytestmark = pytest.mark.filterwarnings('ignore')
UNDEFINED = ('empty', 'resize')  # they give whatever the memory held
OPS = {op.full_name: op for op in op_db if not any(n in op.name for n in UNDEFINED)}


@pytest.fixture(autouse=True)
def any_graph_gains(monkeypatch):
    monkeypatch.setattr(cost.SOURCES, 'least', 0)


class Gather(pyg.MessagePassing):
    """Calls `use` on an x_j that equals x, and keeps what comes of it."""

    def __init__(self):
        super().__init__(node_dim=0)

    def forward(self, x, use):
        self.propagate(torch.arange(len(x)).expand(2, -1), x=x, use=use)

    def message(self, x_j, use):
        self.kind, self.x_j = type(x_j), x_j
        self.out = use(x_j)
        with internals.without_overrides():
            self.claims = [layout(x) for x in tree_leaves(self.out) if is_dense(x)]
        return torch.zeros(len(x_j), 1)


PLAIN, FAST = Gather(), accelerate(Gather())


def is_dense(x):
    return isinstance(x, Tensor) and x.layout == torch.strided and not x.is_nested


def layout(x):
    strides = [step for size, step in zip(x.shape, x.stride()) if size > 1]
    return [*x.shape], strides if x.numel() else [], x.requires_grad, str(x.dtype)


def outcome(layer, x, use, leaves=()):
    """Values, layouts, which results share x_j's memory, gradients, or the error."""
    x = x.detach().requires_grad_()
    torch.manual_seed(0)
    try:
        layer(x, use)
        outs = tree_leaves(layer.out)
        dense = [out for out in outs if is_dense(out)]
        is_honest = layer.claims == [*map(layout, dense)]
        memory = layer.x_j.untyped_storage().data_ptr()
        shares = [out.untyped_storage().data_ptr() == memory for out in dense]
        roots = [out for out in (*dense, layer.x_j) if out.requires_grad]
        probes = [torch.randn(root.shape, dtype=root.dtype) for root in roots]
        grads = roots and torch.autograd.grad(
            roots, [x, *leaves], probes, materialize_grads=True
        )
    except Exception as error:
        return type(error).__name__, None
    assert is_honest or layer is PLAIN
    assert not any(type(out) is StandIn for out in outs)
    tensors = [out for out in outs if isinstance(out, Tensor)]
    rest = [out for out in outs if isinstance(out, (bool, int, float, complex))]
    return repr((layer.claims, shares, rest)), [tensors, layer.x_j, grads]


def check(x, use, leaves=()):
    want, got = outcome(PLAIN, x, use, leaves), outcome(FAST, x, use, leaves)
    assert got[0] == want[0]
    assert_close(got[1], want[1], equal_nan=True, rtol=1e-7, atol=1e-7)
    assert FAST.kind is StandIn


def can_stand_in(x):
    has_channels = is_dense(x) and x.dim() > 1 and x.numel() > len(x) > 0
    return has_channels and x.is_floating_point()


def check_sample(function, sample):
    """With each of its tensors as x_j in turn. Returns how many could be."""
    values, spec = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    values = [
        x.detach().requires_grad_() if is_dense(x) and x.is_floating_point() else x
        for x in values
    ]
    places = [n for n, x in enumerate(values) if can_stand_in(x)][:2]
    for place in places:
        others = [x for n, x in enumerate(values) if n != place and is_dense(x)]

        def use(x_j, place=place):
            own = [x.clone() if is_dense(x) else x for x in values]
            own[place] = x_j
            args, kwargs = tree_unflatten(own, spec)
            return function(*args, **kwargs)

        check(values[place], use, [x for x in others if x.requires_grad])
    return len(places)


@pytest.mark.parametrize('name', OPS)
def test_each_function_of_torch(name):
    """One that is recorded gets all its samples, and any other the first few."""
    op, checked = OPS[name], 0
    forms = [op.op, op.method_variant, op.inplace_variant, op.operator_variant]
    forms += [form for alias in op.aliases for form in (alias.op, alias.method_variant)]
    forms = [*filter(None, forms)]
    is_recorded = any(form in SPELLINGS or form in IN_PLACE for form in forms)
    is_recorded = is_recorded or name.startswith('__')
    samples = []
    if op.supports_dtype(torch.float64, 'cpu') and 'jiterator' not in name:
        source = op.reference_inputs if is_recorded else op.sample_inputs
        samples = source('cpu', torch.float64, requires_grad=False)
    for sample in itertools.islice(samples, 150 if is_recorded else 20):
        if not is_recorded and checked >= 2:
            break
        if not any(
            is_dense(x) and x.numel() > 10_000 for x in tree_leaves(sample.input)
        ):
            checked += sum(
                check_sample(form, sample)
                for form in forms[: None if is_recorded else 3]
            )
    if is_recorded and op.error_inputs_func is not None:
        for error in op.error_inputs('cpu'):
            checked += check_sample(op.op, error.sample_input)
    if not checked:
        pytest.skip('torch has no sample with a matrix of real numbers')


_ADDRESSES = ('data_ptr', 'const_data_ptr', '__hash__', '__sizeof__', '__init__')
ATTRIBUTES = [
    name
    for name in dir(Tensor)
    if name
    not in (*_ADDRESSES, '__class__', '__dict__', '__weakref__', 'backward', 'new')
    and (name.startswith('__') or not name.startswith('_'))
    and not any(word in name for word in (*UNDEFINED, 'subclass', 'getstate', 'dir__'))
    and name not in ('__firstlineno__', '__static_attributes__')  # of the class
]


@pytest.mark.parametrize('view', [False, True])
def test_each_attribute_and_each_method_without_arguments(view):
    x = torch.rand(4, 4, dtype=torch.float64)
    for name in ATTRIBUTES:

        def use(x_j, name=name):
            found = getattr(x_j[:, 1:] if view else x_j, name)
            return found() if callable(found) else found

        print(name)  # for a failure
        check(x, use)


WEIGHTS = torch.rand(8, 6, dtype=torch.float64)
CHAINS = {
    'a copy of columns': lambda x: x[:, :4].contiguous().relu_(),
    'a view of that': lambda x: x[:, :4].contiguous().view(-1, 2),
    'a view that cannot be': lambda x: x.view(6, 2, 4)[..., :2].view(6, 4),
    'a reshape that copies': lambda x: x.view(6, 2, 4)[..., :2].reshape(6, 4).relu_(),
    'a view of columns': lambda x: x[:, 2:6].view(6, 2, 2),
    'a type for softmax': lambda x: x.float().softmax(-1, torch.float64),
    'a copy': lambda x: x.to(torch.float64, copy=True).relu_(),
    'an operand by column': lambda x: WEIGHTS.t() * x,
    'a reflected tensor': lambda x: x.__rtruediv__(x + 1),
    'a recurrent cell': lambda x: torch.nn.GRUCell(8, 8).double()(WEIGHTS.t(), x),
}


@pytest.mark.parametrize('name', CHAINS)
def test_a_chain_of_steps(name):
    check(leaf(6, 8), CHAINS[name])


def keep_as_data(x):
    history = torch.zeros(1, dtype=x.dtype)
    history.data = x
    return history * x


RAW = {'DLPack': lambda x: from_dlpack(to_dlpack(x)) * x, 'data': keep_as_data}


@pytest.mark.parametrize('where', ['send', 'finish'])
@pytest.mark.parametrize('name', RAW)
def test_code_that_takes_the_memory(name, where):
    steps = {
        'send': lambda layer, x_i, x_j, w: RAW[name](x_j),
        'finish': lambda layer, out, x: layer.lin(RAW[name](out)),
    }
    compare(Custom(**{where: steps[where]}), leaf(N, C), edges(), calls=3)


def test_such_code_in_a_later_branch_is_an_error_and_no_crash():
    layer = accelerate(
        Custom(lambda layer, x_i, x_j, w: RAW['DLPack'](x_j) if w else x_j)
    )
    layer(leaf(N, C), edges(), False)
    with pytest.raises(RuntimeError, match='data pointer'):
        layer(leaf(N, C), edges(), True)
