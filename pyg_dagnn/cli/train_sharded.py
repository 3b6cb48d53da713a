"""`pyg-dagnn train` as one rank of a torchrun job."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from typing import Any

import torch
import torch.distributed as dist
from tqdm import tqdm

from pyg_dagnn.cli import inputs, partition, reports
from pyg_dagnn.data.messages import UsageError
from pyg_dagnn.distributed import Shard, fit_shard, load_shard
from pyg_dagnn.distributed.train import gather_outputs
from pyg_dagnn.prediction import scores, settings
from pyg_dagnn.training.classifier import Classifier
from pyg_dagnn.training.presets import MODELS
from pyg_dagnn.training.schema import Schema

TIMEOUT = 120


def run(args: Namespace) -> None:
    args.model = args.model or 'dagnn'
    if args.runs != 1:
        raise UsageError('Sharded training makes one run.')
    if args.model == 'auto' or MODELS[args.model].from_structure:
        raise UsageError(f'--model {args.model} needs the whole graph in one process.')
    inputs.refuse(
        args,
        ('explain', 'budget', 'save_split', 'n_jobs'),
        'does not go with sharded training',
    )
    rank, ranks = int(os.environ.get('RANK', 0)), int(os.environ.get('WORLD_SIZE', 1))
    local = f'cuda:{os.environ.get("LOCAL_RANK", 0)}'
    device = inputs.device_of(local if args.device == 'cuda' else args.device)
    if args.shards:
        inputs.refuse(
            args, ('dataset', 'edges', 'nodes', 'split'), 'does not go with --shards'
        )
        inputs.graph_name(args)

    if device.type == 'cuda':
        torch.cuda.set_device(device)
    try:
        with _stdout_to_stderr():
            dist.init_process_group(
                'nccl' if device.type == 'cuda' else 'gloo',
                store=None if 'WORLD_SIZE' in os.environ else dist.HashStore(),
                rank=rank,
                world_size=ranks,
                timeout=timedelta(seconds=args.timeout or TIMEOUT),
            )
            # Reading may take long. A rank that dies ends this wait too.
            readers = dist.new_group(timeout=timedelta(days=1), backend='gloo')
        _train(args, _read_shard(args, rank, ranks, readers), device)
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and 'gloo' not in str(error).lower():
            raise
        again = ' Run the command again to resume.' if args.checkpoint else ''
        raise OSError(
            f'Rank {rank} lost contact with another rank.{again} ({error})'
        ) from None
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """gloo greets on stdout, from C++, which would spoil --json."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _read_shard(args: Namespace, rank: int, ranks: int, readers: Any) -> Shard:
    def read() -> Shard:
        if args.shards:
            return load_shard(args.shards, rank, ranks)
        return next(islice(partition.shards_of(args, ranks), rank, None))

    # One rank on each machine goes first, to download and process Planetoid.
    first = args.shards or os.environ.get('LOCAL_RANK', '0') == '0'
    shard = read() if first else None
    dist.barrier(readers)
    shard = shard or read()
    dist.barrier(readers)
    return shard


def _train(args: Namespace, shard: Shard, device: torch.device) -> None:
    about, leader = shard.about, shard.rank == 0
    recipe = settings.recipe(args.model, vars(args), about['dataset'])
    torch.manual_seed(args.seed)
    model = recipe.build(shard.x.size(1), shard.classes).to(device)
    hidden = None if leader else True
    with tqdm(
        total=recipe.config.epochs, unit='epoch', disable=hidden, leave=False
    ) as bar:
        result = fit_shard(
            model,
            shard,
            recipe.config,
            seed=args.seed,
            checkpoint=args.checkpoint,
            on_epoch=lambda _: bar.update(),
        )
    logits, labelled = gather_outputs(model, shard)
    if not leader:
        return
    out, schema = logits.softmax(1).numpy(), Schema.from_dict(about['schema'])
    scores.decide(out, labelled, schema)
    found: scores.Scores = {'seed': args.seed, 'best_epoch': result.best_epoch}
    found |= scores.held_out_scores(out, labelled, schema)
    if args.save:
        saved = {'scores': found, 'each_run': [found]}
        Classifier(model, recipe, schema, report=saved).save(args.save)
    if args.plot:
        reports.plot_run(args.plot, model, result, None)
    report = {
        'dataset': about['dataset'],
        'split': about['split'],
        'ranks': shard.ranks,
    }
    reports.print_training(
        args,
        report | {'settings': recipe.describe()},
        [found],
        [],
        int(labelled.test_mask.sum() or labelled.val_mask.sum()),
    )
