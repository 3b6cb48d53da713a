"""An epoch as a CUDA graph: on a small graph, launching costs more than computing."""

import os
from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_dagnn.nn import DAGNNProp, GCNConv
from pyg_dagnn.nn.base.operator import Part
from pyg_dagnn.nn.base.routing import HOOKS, needs_propagate
from pyg_dagnn.training.task import Task, runs_library_code

WARM_UP = 3  # ordinary epochs that compile kernels and create the optimiser's state
MAX_NODES = 100_000  # beyond this the GPU is the limit, and replay only holds memory


def can_replay(task: Task) -> bool:
    """Only our own models are known to do the same work at every epoch."""
    if os.environ.get('PYG_DAGNN_CUDA_GRAPH') == '0':
        return False
    model, x = task.model, task.x
    if not runs_library_code(model) or not x.is_cuda or x.size(0) > MAX_NODES:
        return False
    if x.layout != torch.strided or torch.is_autocast_enabled():
        return False
    for layer in model.modules():
        if isinstance(layer, MessagePassing) and (
            not isinstance(layer, (GCNConv, DAGNNProp))
            or not (layer.cached and layer.normalize)
            or isinstance(task.args[0], Part)
            or needs_propagate(layer)
            or layer.route(x, *task.args, **task.kwargs).name == HOOKS
        ):
            return False
    # PyG's own normalisation layers read sizes back from the device.
    return getattr(model, 'norm', None) is None and all(
        isinstance(norm, torch.nn.Identity) for norm in getattr(model, 'norms', ())
    )


class Replay:
    """Calls `run` a few times, then records it once and replays the record."""

    def __init__(self, run: Callable[[], Tensor], device: torch.device) -> None:
        self.run, self.device, self.calls = run, device, 0
        self.stream, self.graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def __call__(self) -> Tensor:
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls <= WARM_UP:
                self.stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self.stream):
                    self.result = self.run()
                torch.cuda.current_stream().wait_stream(self.stream)
                return self.result
            if self.calls == WARM_UP + 1:
                with torch.cuda.graph(self.graph, stream=self.stream):
                    self.result = self.run()
            self.graph.replay()
        return self.result
