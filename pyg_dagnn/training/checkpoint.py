"""The file from which a job resumes."""

import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch_geometric.data import Data

from pyg_dagnn.data.output import File
from pyg_dagnn.graph import CSR, Graph, read_edges
from pyg_dagnn.training.loop import Epoch, Progress
from pyg_dagnn.training.step import Step
from pyg_dagnn.training.storage import load_file, save_file
from pyg_dagnn.training.task import SPLITS

VERSION = 3
EPOCHS = 10  # between two saves
_SAME_RESULT = ('training', 'cached', 'recompute', 'fuse')  # may change on resuming


def graph_id(data: Data, matrix: CSR | None = None) -> int:
    """A checksum of a graph, whose normalised matrix may be known, and of its split."""
    x = data.x.cpu().to_dense()
    if matrix is None:
        edges = read_edges(data.edge_index, data.edge_weight, data.num_nodes)
        matrix = Graph(edges, normalize=True, fill=1.0).matrix(x.dtype, x.device)
    masks, checksum = torch.stack([data[name] for name in SPLITS]), 0
    for tensor in matrix.rowptr, matrix.col, matrix.value, x, data.y, masks:
        checksum = zlib.crc32(tensor.cpu().contiguous().numpy().data, checksum)
    return checksum


def is_sharded(path: File) -> bool:
    """Whether a sharded job wrote this file. Only another repeats its dropout."""
    return Path(path).exists() and 'random' not in load_file(
        path, 'checkpoint', VERSION
    )


class Checkpoint:
    """Rank 0 reads and writes for all, so the machines need share no disk.

    A run that is `alone` has no ranks, and keeps its random state in the file.
    """

    def __init__(
        self,
        path: File | None,
        graph_id: int,
        seed: int,
        step: Step,
        progress: Progress,
        alone: bool = False,
    ) -> None:
        self.alone = alone
        self.leads = alone or dist.get_rank() == 0
        self.path, self.progress = path, progress
        self.optimizer, model = step.optimizer, progress.model
        self.device = step.task.train.device
        self.job = {
            'graph': graph_id,
            'seed': int(seed),
            'shapes': [list(parameter.shape) for parameter in model.parameters()],
            **asdict(progress.config),
        } | {
            f'{prefix}.{name}': value
            for prefix, module in model.named_modules()
            for name, value in vars(module).items()
            if type(value) in (bool, int, float, str)  # what loads as plain values
            and not (name.startswith('_') or name in _SAME_RESULT)
        }

    def save_if_due(self) -> None:
        progress, history = self.progress, self.progress.result.history
        due = len(history) % EPOCHS == 0 or progress.is_finished()
        if self.path is not None and due and self.leads:
            state = {
                'job': self.job,
                'model': progress.model.state_dict(),
                'optimizer': self.optimizer.state_dict(),
                'best': progress.best,
                'best_epoch': progress.result.best_epoch,
                'history': [list(epoch) for epoch in history],
            }
            if self.alone:
                state['random'] = _random_states(self.device)
            save_file(self.path, 'checkpoint', VERSION, state)

    def resume(self) -> None:
        if self.path is None:
            return
        box: list[Any] = [None]
        if self.leads and Path(self.path).exists():
            box[0] = load_file(self.path, 'checkpoint', VERSION)
        if not self.alone:
            dist.broadcast_object_list(box)
        if (state := box[0]) is None:
            return
        self._check(state)
        progress = self.progress
        progress.model.load_state_dict(state['model'])
        self._load_moments(state['optimizer']['state'])
        for tensor, saved in zip(progress.best, state['best']):
            tensor.copy_(saved)
        progress.result.best_epoch = state['best_epoch']
        progress.result.history += [Epoch(*epoch) for epoch in state['history']]
        if self.alone and 'random' in state:
            on_cpu, *on_device = state['random']
            torch.set_rng_state(on_cpu)
            for numbers in on_device if self.device.type == 'cuda' else ():
                torch.cuda.set_rng_state(numbers, self.device)

    def _check(self, state: dict[str, Any]) -> None:
        job = state['job']
        if isinstance(job, list):  # version 1, which was for DAGNN alone
            job = dict(
                zip(('graph', 'seed', 'prop.K', '.dropout', 'shapes', 'config'), job)
            )
            job |= job.pop('config')
        # Settings that only one side has come from another release of a library.
        changed = [name for name in job if job[name] != self.job.get(name, job[name])]
        if state['model'].keys() != self.progress.model.state_dict().keys():
            changed.append('model')
        if changed:
            names = ', '.join(name.lstrip('.') for name in changed[:3])
            raise ValueError(
                f'{self.path} is from a run with another graph, seed or settings '
                f'({names}). Repeat those, or name another checkpoint.'
            )

    def _load_moments(self, saved: dict[int, Any]) -> None:
        """Fused Adam reads the moments in the memory order of their parameter."""
        parameters = list(self.progress.model.parameters())
        for number, moments in saved.items():
            p = parameters[number]
            self.optimizer.state[p] = {
                name: value.to(p.device)
                if name == 'step'
                else torch.empty_like(p).copy_(value)
                for name, value in moments.items()
            }


def _random_states(device: torch.device) -> list[torch.Tensor]:
    on_device = [torch.cuda.get_rng_state(device)] if device.type == 'cuda' else []
    return [torch.get_rng_state(), *on_device]
