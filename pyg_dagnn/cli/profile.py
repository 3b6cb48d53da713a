"""`run --profile`: a thread samples the script's stack, to say where its time went."""

import functools
import linecache
import os
import re
import sys
import sysconfig
import threading
import time
from collections import Counter, defaultdict
from types import FrameType

import pyg_dagnn
from pyg_dagnn.imports import after_import

INTERVAL = 0.003  # seconds
SHOWN_LINES = 3
GRAPH, DENSE, LOADING = 'graph layers', 'dense products', 'loading'
DROPOUT, OWN, OURS = 'dropout', 'your own lines', "pyg-dagnn's Python"
REST = 'the rest of torch and PyG'

# The first of these that any frame is in decides.
_WITHIN = {
    'numba.core.': 'compiling and loading kernels',
    'importlib.': 'imports',
    'torch.utils.data.': LOADING,
    'torch_geometric.datasets.': LOADING,
    'torch.optim.': 'the optimiser',
}
# Otherwise the innermost frame that is in one of these does.
_INNERMOST = {
    ('pyg_dagnn.ops.bernoulli', 'pyg_dagnn.ops.dropout'): DROPOUT,
    ('pyg_dagnn.ops.linear', 'pyg_dagnn.ops.nonzeros'): 'sparse features',
    ('pyg_dagnn.ops.cpu.hops', 'pyg_dagnn.ops.cpu.attention'): GRAPH,
    ('pyg_dagnn.ops.cpu.elementwise', 'pyg_dagnn.ops.zero_rows'): GRAPH,
    ('pyg_dagnn.ops.masks', 'pyg_dagnn.graph.kernels'): GRAPH,
    ('pyg_dagnn.ops.messages', 'pyg_dagnn.extras.', 'pyg_dagnn.nn.'): GRAPH,
    ('pyg_dagnn.acceleration.messages.run', 'pyg_dagnn.acceleration.conv'): GRAPH,
    ('pyg_dagnn.acceleration.', 'pyg_dagnn.graph.'): OURS,
    ('torch_geometric.nn.', 'torch_geometric.utils.', 'torch_sparse.'): GRAPH,
    ('torch_geometric.data.', 'torch_geometric.loader.'): LOADING,
}
# torch's C++ has no frames. Its line, or in a backward pass its node, names the work.
_WORDS = {
    re.compile(r'spmm|adj\w* @|sparse\.mm|Sparse|Scatter|IndexSelect|_Hop'): GRAPH,
    re.compile(
        r'(linear|mm|matmul|einsum|conv\dd)\(| @ |[mM]mBack|_Linear|Convol'
    ): DENSE,
    re.compile(r'dropout_?\('): DROPOUT,
}
# Innermost, these frames have only passed an operator on to torch.
_HANDING_OVER = (
    'torch._ops',
    'torch._compile',
    'torch._dynamo.eval_frame',
    'pyg_dagnn.internals',
)
_LIBRARIES = (
    *map(sysconfig.get_path, ('stdlib', 'purelib', 'platlib')),
    *pyg_dagnn.__path__,
    '<',
)


class Profile:
    def __init__(self) -> None:
        self.seconds: dict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
        self.node = ''  # of autograd, while it runs
        self.is_over = threading.Event()
        self.thread = threading.Thread(target=self._sample, daemon=True)
        self.thread.start()
        after_import('torch', self._follow_backward)

    def report(self) -> str:
        self.is_over.set()
        self.thread.join()
        sums = Counter({kind: lines.total() for kind, lines in self.seconds.items()})
        rows = [f'where {sums.total():,.1f} s went']
        for kind, seconds in sums.most_common():
            rows.append(f'{seconds / sums.total():4.0%}  {kind}')
            for (file, line), part in self.seconds[kind].most_common(SHOWN_LINES):
                if file and part >= sums.total() / 100:
                    share, name = part / sums.total(), os.path.basename(file)
                    text = linecache.getline(file, line).strip()[:70]
                    rows.append(f'{share:10.0%}  {name}:{line}  {text}')
        return '\n'.join(rows)

    def _sample(self) -> None:
        main, last = threading.main_thread().ident or 0, time.perf_counter()
        while not self.is_over.wait(INTERVAL):
            kind, line = _classified(sys._current_frames().get(main), self.node)
            now = time.perf_counter()
            self.seconds[kind][line] += now - last  # type: ignore[assignment]
            last = now

    def _follow_backward(self) -> None:
        import torch

        torchs = torch.Tensor.backward

        @functools.wraps(torchs)
        def backward(loss: torch.Tensor, *args: object, **kwargs: object) -> None:
            waiting, hooks = [loss.grad_fn], {}
            while waiting:
                if (node := waiting.pop()) is not None and node not in hooks:
                    hooks[node] = node.register_prehook(
                        functools.partial(self._enter, node.name())
                    )
                    waiting += [each for each, _ in node.next_functions]
            try:
                torchs(loss, *args, **kwargs)
            finally:
                self.node = ''
                for hook in hooks.values():
                    hook.remove()

        torch.Tensor.backward = backward  # type: ignore[assignment]

    def _enter(self, node: str, _: object) -> None:
        self.node = node


def _classified(frame: FrameType | None, node: str) -> tuple[str, tuple[str, int]]:
    """The kind of work, and the user's innermost line."""
    stack: list[tuple[str, str, int]] = []
    while frame is not None:
        module = frame.f_globals.get('__name__') or ''
        is_handing_over = module in _HANDING_OVER or frame.f_code.co_name == 'kernel'
        if stack or not is_handing_over:
            stack.append((module, frame.f_code.co_filename, frame.f_lineno or 0))
        frame = frame.f_back
    own = [n for n, (_, file, _) in enumerate(stack) if not file.startswith(_LIBRARIES)]
    line = stack[own[0]][1:] if own else ('', 0)
    for prefix, kind in _WITHIN.items():
        if any(module.startswith(prefix) for module, _, _ in stack):
            return kind, line
    text = node + (linecache.getline(*stack[0][1:]) if stack else '')
    for words, kind in _WORDS.items():
        if words.search(text):
            return kind, line
    for module, _, _ in stack[: own[0] if own else None]:
        for prefixes, kind in _INNERMOST.items():
            is_running = kind != OURS or stack[0][0].startswith('pyg_dagnn.')
            if is_running and module.startswith(prefixes):
                return kind, line
    is_torchs = any(module.startswith('torch') for module, _, _ in stack[:1])
    return REST if is_torchs else OWN, line
