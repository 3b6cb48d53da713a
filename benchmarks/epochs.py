"""One epoch of DAGNN with the paper's settings: a training step and an evaluation."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks import baselines
from benchmarks.harness import Row, peak_mib, race
from pyg_dagnn.data import load_dataset
from pyg_dagnn.training.presets import preset
from pyg_dagnn.training.step import Step
from pyg_dagnn.training.task import Task


def epoch(name: str, device: str) -> Iterator[Row]:
    data, recipe = load_dataset(name).to(device), preset(name)
    model = recipe.build(data.num_features, int(data.y.max()) + 1).to(device).eval()
    rivals = {
        'ours, own loop': baselines.ThreeLines(data, recipe),
        'ours, layer alone': baselines.LayerAlone(data, recipe),
        'textbook': baselines.Textbook(data, recipe),
    }
    for label, product in baselines.sparse_products(
        data.edge_index, data.num_nodes
    ).items():
        for stacked in False, True:
            expert = baselines.Expert(data, recipe, product, stacked)
            rivals[f'expert, {label}{", stacked" * stacked}'] = expert
    for rival in rivals.values():
        rival.to(device).eval().load_state_dict(model.state_dict())
        torch.testing.assert_close(rival(), model(data.x, data.edge_index))

    with Task(model, data) as task:
        task.renew()  # as `fit` does, which then scans the features only once
        works = {'ours': partial(Step(task, recipe.config), 0)}
        if device != 'cpu':
            launched = Step(task, recipe.config)
            works['ours, no CUDA graph'] = lambda: launched._run().tolist()
        works |= {
            label: baselines.epoch_of(rival, recipe) for label, rival in rivals.items()
        }
        for label, rival in rivals.items():
            if device != 'cpu' and 'prepared' in label:
                works[f'{label}, CUDA graph'] = baselines.epoch_of(rival, recipe, True)
        for label, ms in race(works, rounds=9).items():
            yield {'contender': label, 'ms': ms, 'MiB': peak_mib(works[label], device)}
