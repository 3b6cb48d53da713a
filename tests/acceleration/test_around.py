"""An accelerated model among the other things that people do with models."""

import copy
import gc
import inspect
import io
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.nn.modules.module import register_module_forward_hook
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric.explain import Explainer, GNNExplainer

import pyg_dagnn
from pyg_dagnn import accelerate, routes
from tests.acceleration.helpers import (
    Custom,
    N,
    Net,
    bag_of_words,
    compare,
    edges,
    leaf,
    names,
)
from tests.oracle import assert_same


@pytest.fixture(params=[pyg.SAGEConv, pyg.GCNConv, pyg.GATConv])
def plain(request):
    return Net(request.param)


@pytest.fixture
def model(plain):
    return accelerate(copy.deepcopy(plain))


@pytest.fixture
def inputs():
    return bag_of_words(), edges()


def assert_alike(got, want, model, plain):
    assert_same(got, want, [*model.parameters()], [*plain.parameters()])


def test_nothing_else_changes_and_it_can_be_undone(plain, inputs):
    before = [set(vars(module)) for module in plain.modules()]
    classes = [dict(vars(type(module))) for module in plain.modules()]
    text, signature = repr(plain), inspect.signature(plain.forward)
    assert accelerate(accelerate(plain)) is plain
    assert names(routes(plain)) == {'none'}
    plain(*inputs)
    assert (repr(plain), inspect.signature(plain.forward)) == (text, signature)
    assert classes == [dict(vars(type(module))) for module in plain.modules()]
    assert '\nfirst        fused   ' in str(routes(plain))
    assert accelerate(plain, False) is plain
    assert before == [set(vars(module)) for module in plain.modules()]
    assert routes(plain)['first'] == ('pyg', 'it is not accelerated')


def test_it_is_freed_without_the_garbage_collector(plain, inputs):
    model = accelerate(copy.deepcopy(plain))
    gc.disable()
    try:
        model(*inputs).sum().backward()
        references = [weakref.ref(module) for module in model.modules()]
        del model
        assert not any(reference() for reference in references)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    'how', [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_is_accelerated_and_has_its_own_weights(how, model, plain, inputs):
    model(*inputs)
    other = how(model)
    for parameter in model.parameters():
        parameter.data.zero_()
    assert_alike(other(*inputs), plain(*inputs), other, plain)
    assert names(routes(other)) == {'fused'}


class Embedding(Net):
    def embed(self, x, edge_index):
        return self.first(F.dropout(x, 0.5, self.training), edge_index)


@pytest.mark.parametrize(
    'how', [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_bound_method_copies_as_in_python(how, inputs):
    model = accelerate(Embedding().eval())
    model.alias = model.embed
    model(*inputs)
    for method in model.forward, model.embed, model.first.forward:
        other = how(method)
        assert_close(other(*inputs), method(*inputs))
        assert (other == method) == (other.__self__ is method.__self__)
        assert (other == method) == (how is copy.copy)
    twin = how(model)
    assert twin.alias.__self__ is (model if how is copy.copy else twin)


def test_a_copy_runs_no_finalizer(inputs):
    class Counted(Net):
        def __del__(self):
            ended.append(1)

    ended, model = [], accelerate(Counted())
    twin = copy.deepcopy(model)
    assert_close(twin(*inputs), model(*inputs))
    assert not ended


@pytest.mark.parametrize('messages', [False, True])
def test_torch_takes_its_own_path(messages):
    """Without gradients, an encoder leaves zeros where its input is padding."""
    layer = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 1)

    def encode(x):
        padding = (torch.arange(10) >= 7).expand(len(x), 10)
        return encoder(x.view(len(x), 10, 4), src_key_padding_mask=padding).flatten(1)

    class Encoding(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = Custom(lambda _, x_i, x_j, w: encode(x_j) if messages else x_j)
            self.encoder = encoder

        def forward(self, x, index):
            return self.conv(encode(x), index)

    model, x = Encoding().eval(), torch.randn(N, 40)
    with torch.no_grad():
        want = model(x, edges())
        assert_close(accelerate(model)(x, edges()), want)
    assert not want[:, 28:].any()


@pytest.mark.parametrize('how', [copy.copy, lambda m: m._replicate_for_data_parallel()])
def test_a_shallow_copy_has_its_own_settings(how):
    layer, x = accelerate(pyg.APPNP(3, 0.1)), leaf(N, 2)
    other = how(layer)
    other.K = 0
    assert_close(other(x, edges()), x)


@pytest.mark.parametrize('reentrant', [False, True])
@pytest.mark.parametrize('part', ['model', 'layer', 'function'])
def test_a_checkpoint_repeats_what_ran(part, reentrant, plain):
    class Saving(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = plain

        def forward(self, x, index):
            one = torch.ones((), requires_grad=True)
            x = F.dropout(x, 0.5) if part == 'layer' else x
            run = {
                'model': lambda x, one: one * self.net(x, index),
                'layer': lambda x, one: one * self.net.first(x, index),
                'function': lambda x, one: one * self.net.first(F.dropout(x), index),
            }[part]
            if self.saves:
                return checkpoint(run, x, one, use_reentrant=reentrant)
            return run(x, one)

    plain.p, results, x = 0.5, [], bag_of_words()
    for saves in True, False:
        model = accelerate(Saving())
        model.saves = saves
        model.zero_grad()
        torch.manual_seed(1)
        out = model(x, edges())
        out.square().sum().backward()
        results.append([out, [p.grad for p in plain.first.parameters()]])
        assert routes(model)['net.first'].name == 'fused'
    assert_close(*results)


def test_autocast(model, plain, inputs):
    with torch.autocast('cpu'):
        got, want = (m.float()(inputs[0].float(), inputs[1]) for m in (model, plain))
    assert_close(got, want, rtol=0.02, atol=0.02)  # bfloat16 has 8 bits
    assert names(routes(model)) == {'fused'}


def test_double_backward(model, plain):
    x, penalties = leaf(N, 40), []
    for m in model, plain:
        (grad,) = torch.autograd.grad(m(x, edges()).sin().sum(), x, create_graph=True)
        penalties.append(grad.square().sum())
    assert_alike(*penalties, model, plain)
    assert names(routes(model)) == {'fused'}


def test_inference_mode_and_then_training(model, plain, inputs):
    with torch.inference_mode():
        assert_close(model(inputs[0].clone(), inputs[1].clone()), plain(*inputs))
    assert_alike(model(*inputs), plain(*inputs), model, plain)


def test_torch_func(model, plain):
    x = leaf(N, 40)
    got, want = (
        torch.func.grad(lambda x, m=m: m(x, edges()).sum())(x) for m in (model, plain)
    )
    assert_close(got, want)
    assert routes(model)['first'] == ('pyg', 'a torch.func transform is active')


def test_distributed_data_parallel(model, plain, inputs, tmp_path):
    store = dist.FileStore(str(tmp_path / 'store'), 1)
    dist.init_process_group('gloo', store=store, rank=0, world_size=1)
    try:
        for m in torch.nn.parallel.DistributedDataParallel(model), plain:
            for _ in range(2):
                m(*inputs).square().sum().backward()
    finally:
        dist.destroy_process_group()
    assert_close(*([p.grad for p in m.parameters()] for m in (model, plain)))
    assert names(routes(model)) == {'fused'}


def test_a_wrapper_whose_forward_is_never_called(model, plain, inputs):
    class Trainer(torch.nn.Module):
        def training_step(self, batch):
            return self.net.forward(*batch)

    trainer = Trainer()
    trainer.net = model
    assert_alike(
        accelerate(trainer).training_step(inputs), plain(*inputs), model, plain
    )
    assert names(routes(trainer)) == {'fused'}


def test_threads(model, plain, inputs):
    with ThreadPoolExecutor(4) as pool:
        outs = list(pool.map(lambda _: model(*inputs), range(200)))
    assert_close(outs, [plain(*inputs)] * 200)
    assert type(inputs[0]) is torch.Tensor
    assert '_index_select' not in vars(model.first)


def test_an_explainer_and_then_training(model, plain, inputs):
    config = {'mode': 'regression', 'task_level': 'node', 'return_type': 'raw'}
    masks = []
    for m in model, plain:
        torch.manual_seed(1)
        explainer = Explainer(
            m.float(), GNNExplainer(3), 'model', config, None, 'object'
        )
        masks.append(explainer(inputs[0].float(), inputs[1], index=2).edge_mask)
    assert_close(*masks)
    assert routes(model)['first'] == ('pyg', 'an explainer masks the messages')
    assert_close(*(m.double()(*inputs) for m in (model, plain)))
    assert names(routes(model)) == {'fused'}


@pytest.mark.parametrize(
    'where', ['', 'first', 'first.lin_l', 'first.aggr_module', None]
)
def test_hooks_get_plain_tensors(where, inputs):
    plain, seen = Net(p=1e-12), []
    for m in accelerate(copy.deepcopy(plain)), plain:
        seen.append([])

        def hook(_, args, out):
            assert {type(t) for t in (*args, out)} == {torch.Tensor}
            seen[-1].append((args, out))

        if where is None:
            register = register_module_forward_hook
        else:
            register = m.get_submodule(where).register_forward_hook
        with register(hook):
            m(*inputs)
    assert seen[0]
    assert_close(*seen)


@pytest.mark.parametrize('step', ['propagate', 'message', 'aggregate'])
def test_a_hook_on_a_step_runs(step, model, plain, inputs):
    for m in model, plain:
        getattr(m.first, f'register_{step}_forward_hook')(lambda _, __, out: 2 * out)
    assert_close(model(*inputs), plain(*inputs))
    assert routes(model)['first'] == ('pyg', f'{step} has a hook')
    assert routes(model)['second'].name == 'fused'


@pytest.mark.parametrize('part', ['model', 'layer', 'in place', 'wrapped', 'function'])
def test_compile(part, inputs):
    torch.compiler.reset()
    plain, options = Net(p=1e-12), {'backend': 'aot_eager', 'fullgraph': True}
    model = run = accelerate(copy.deepcopy(plain))
    if part == 'model':
        run = torch.compile(model, **options)
    elif part == 'layer':
        model.first = torch.compile(model.first, **options)
    elif part == 'in place':
        model.first.compile(**options)
    elif part == 'wrapped':
        run = accelerate(torch.compile(model, **options))
    else:
        lin = model.first.lin_l
        lin.forward = torch.compile(lin.forward, backend='aot_eager')
    assert_alike(run(*inputs), plain(*inputs), model, plain)


@pytest.mark.filterwarnings('ignore::torch.jit.TracerWarning', 'ignore::FutureWarning')
@pytest.mark.parametrize(
    'record',
    [
        lambda model, _: torch.jit.script(model),
        lambda model, inputs: torch.jit.trace(model, inputs),
        lambda model, inputs: torch.export.export(model, inputs).module(),
    ],
    ids=['script', 'trace', 'export'],
)
def test_a_recorded_program_is_right_for_another_graph(record, inputs):
    plain = Net().eval()
    model = accelerate(copy.deepcopy(plain))
    model(*inputs)
    other = bag_of_words(), edges(seed=1)
    assert_close(record(model, inputs)(*other), plain(*other))
    assert_close(model(*other), plain(*other))
    assert names(routes(model)) == {'fused'}


@pytest.mark.filterwarnings('ignore::torch.jit.TracerWarning', 'ignore::FutureWarning')
@pytest.mark.parametrize('dynamo', [False, True])
def test_onnx(dynamo, tmp_path):
    runtime, file = pytest.importorskip('onnxruntime'), str(tmp_path / 'model.onnx')
    model = accelerate(Net().float().eval())
    first, other = ((bag_of_words().float(), edges(seed=seed)) for seed in (0, 1))
    options = {'input_names': ['x', 'index'], 'opset_version': 18, 'dynamo': dynamo}
    torch.onnx.export(model, first, file, **options)
    feed = {'x': other[0].numpy(), 'index': other[1].numpy()}
    (out,) = runtime.InferenceSession(file).run(None, feed)
    assert_close(torch.from_numpy(out), model(*other))


def test_saving_the_whole_model(model, plain, inputs):
    file = io.BytesIO()
    torch.save(model, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_close(loaded(*inputs), plain(*inputs))


def test_lazy_layers(inputs):
    model = accelerate(Net(lambda _, width: pyg.SAGEConv(-1, width)))
    got = model(*inputs)
    assert_close(got, accelerate(model, False)(*inputs))


def test_our_own_layers_report_their_routes(inputs):
    found = compare(pyg_dagnn.DAGNN(40, 16, 3).eval(), *inputs)
    assert found['prop'] == ('fused', 'nothing needs the individual hops')
    assert found[''].name == 'sparse'


def test_a_pyg_with_other_insides_runs_as_it_is(plain, inputs, monkeypatch):
    def select(self, src, index, dim=None):
        return src.index_select(self.node_dim, index)

    monkeypatch.setattr(pyg.MessagePassing, '_index_select', select)
    with pytest.warns(UserWarning, match='has changed _index_select'):
        found = compare(plain, *inputs)
    assert names(found) == {'pyg'}
    assert 'has changed _index_select' in found['first'].reason


def test_only_a_module_can_be_accelerated():
    with pytest.raises(TypeError, match='torch.nn.Module, got function'):
        accelerate(lambda x: x)
    with pytest.raises(TypeError, match='scripted'):
        accelerate(torch.jit.script(torch.nn.Linear(1, 1)))
