"""Quality and speed of the node embeddings, with default settings unless shown.

The peers need `pip install fastnode2vec ensmallen`. Saved runs are not repeated.
"""

import argparse
import importlib.util
import os
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import degree, to_undirected

from benchmarks import graphs
from benchmarks.harness import Row, measure, publish, race, resident_mib, resume
from pyg_dagnn.data import read_graph, read_labels
from pyg_dagnn.embedding import LINE, SDNE, DeepWalk, Node2Vec, Struc2Vec, score

FILES = {
    'BlogCatalog': ('blogcatalog/edges.csv', 'blogcatalog/group-edges.csv'),
    'Wiki': ('wiki/Wiki_edgelist.txt', 'wiki/Wiki_category.txt'),
    'USA airports': (
        'airports/usa-airports.edgelist',
        'airports/labels-usa-airports.txt',
    ),
}
NODE2VEC = Node2Vec(p=0.25, q=0.25)


def fastnode2vec(data: Data) -> Tensor:
    from fastnode2vec import Graph
    from fastnode2vec import Node2Vec as Peer

    once = data.edge_index[:, data.edge_index[0] <= data.edge_index[1]]
    graph = Graph(once.t().tolist(), directed=False, weighted=False, verbose=False)
    ours = NODE2VEC
    peer = Peer(
        graph,
        ours.dim,
        ours.walk_length,
        ours.window,
        ours.p,
        ours.q,
        workers=torch.get_num_threads(),
    )
    peer.train(ours.walks_per_node, verbose=False)
    return torch.from_numpy(np.stack([peer.wv[n] for n in range(data.num_nodes)]))


def ensmallen(data: Data, epochs: int = 1) -> Tensor:
    from ensmallen import Graph, models

    with tempfile.NamedTemporaryFile('w', suffix='.csv') as file:
        np.savetxt(file.name, data.edge_index.t(), '%d', ',')
        graph = Graph.from_csv(
            edge_path=file.name,
            edge_list_separator=',',
            edge_list_header=False,
            sources_column_number=0,
            destinations_column_number=1,
            directed=False,
        )
    peer = models.SkipGram(
        embedding_size=NODE2VEC.dim,
        walk_length=NODE2VEC.walk_length,
        iterations=NODE2VEC.walks_per_node,
        window_size=NODE2VEC.window,
        return_weight=1 / NODE2VEC.p,
        explore_weight=1 / NODE2VEC.q,
        number_of_negative_samples=NODE2VEC.negatives,
        epochs=epochs,
        verbose=False,
    )
    vectors = torch.from_numpy(peer.fit_transform(graph)[0])
    return vectors[np.argsort([int(name) for name in graph.get_node_names()])]


def ours(embedding) -> Callable[[Data], Tensor]:
    return lambda data: embedding.fit(data).vectors


BIASED = 'node2vec, p = q = 0.25'
METHODS = {
    'DeepWalk': ours(DeepWalk()),
    'node2vec': ours(Node2Vec()),
    BIASED: ours(NODE2VEC),
    'LINE': ours(LINE()),
    'SDNE': ours(SDNE()),
    'struc2vec': ours(Struc2Vec()),
    'Log-degree alone': lambda data: degree(data.edge_index[0]).log1p()[:, None],
}
PEERS = {
    'fastnode2vec': fastnode2vec,
    'ensmallen': ensmallen,
    'ensmallen 10 epochs': partial(ensmallen, epochs=10),
}


def quality(graph: str, method: str) -> Row:
    edges, labels = (Path(os.environ['PYG_DAGNN_DATA'], name) for name in FILES[graph])
    data, vectors = read_graph(edges), []
    embed = (METHODS | PEERS)[method]
    if 'ensmallen' not in method:  # leaves compiling out
        embed(Data(edge_index=to_undirected(torch.randint(9, (2, 99))), num_nodes=9))
    seconds = measure(lambda: vectors.append(embed(data)))[0]
    share, splits = (0.8, 20) if 'airports' in graph else (0.5, 10)
    f1 = score(vectors[0], read_labels(labels, data.node_ids)[0], share, splits)
    return {
        'Micro-F1': f'{f1.micro:.3f}',
        'Macro-F1': f'{f1.macro:.3f}',
        'seconds': f'{seconds:.1f}',
    }


def large(method: str, nodes: int) -> Row:
    if method == 'struc2vec':
        edges = torch.tensor(list(nx.barabasi_albert_graph(nodes, 2, seed=0).edges)).t()
        embedding, index = Struc2Vec(), to_undirected(edges)
    else:
        embedding, index = (
            DeepWalk(walks_per_node=2),
            graphs.heavy_tailed(nodes, 10 * nodes),
        )
    before = resident_mib()
    seconds, peak = measure(
        lambda: embedding.fit(Data(edge_index=index, num_nodes=nodes))
    )
    gib = (before + peak) / 1024
    return {
        'edges': index.size(1) // 2,
        'seconds': round(seconds),
        'peak of the process, GiB': f'{gib:.2f}',
    }


def extreme_bias(graph: str) -> Row:
    """node2vec at the corners of p and q, as a multiple of its time at p = q = 1."""
    if graph in FILES:
        data = read_graph(Path(os.environ['PYG_DAGNN_DATA'], FILES[graph][0]))
    else:
        spokes = torch.stack([torch.zeros(20_000).long(), torch.arange(1, 20_001)])
        data = Data(edge_index=to_undirected(spokes), num_nodes=20_001)
    corners = [(1, 1), *product((0.01, 100), repeat=2)]
    fits = {
        f'p = {p}, q = {q}': partial(Node2Vec(p=p, q=q, walks_per_node=2).fit, data)
        for p, q in corners
    }
    plain, *others = race(fits, rounds=3).items()
    return {name: f'{ms / plain[1]:.2f}×' for name, ms in others}


def sdne_growth(nodes: int) -> Row:
    """An epoch on `nodes` nodes, against one on a tenth as many."""

    def epoch(n: int) -> Callable[[], object]:
        data = Data(edge_index=graphs.heavy_tailed(n, 10 * n), num_nodes=n)
        return partial(SDNE(epochs=2).fit, data)

    small, big = race({n: epoch(n) for n in (nodes // 10, nodes)}, rounds=3).values()
    return {
        'seconds an epoch': f'{big / 2000:.2f}',
        'at a tenth of the size': f'{small / 2000:.2f}',
        'ratio': f'{big / small:.1f}',
    }


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--only', choices=['quality', 'growth', 'large'])
    only = parser.parse_args(arguments).only
    torch.set_num_threads(2)
    if only in (None, 'quality'):
        peers = [name for name in PEERS if importlib.util.find_spec(name.split()[0])]
        plan = {
            'BlogCatalog': [BIASED, *peers, 'DeepWalk', 'LINE', 'SDNE'],
            'Wiki': ['node2vec', BIASED, 'DeepWalk', 'LINE', 'SDNE'],
            'USA airports': ['struc2vec', 'Log-degree alone', BIASED],
        }
        jobs = [
            {'graph': g, 'method': m} for g, methods in plan.items() for m in methods
        ]
        publish('embeddings', resume('embeddings', jobs, quality))
    if only in (None, 'growth'):
        jobs = [{'graph': name} for name in ('BlogCatalog', 'A star of 20,000')]
        publish('embeddings-bias', resume('embeddings-bias', jobs, extreme_bias))
        jobs = [{'nodes': 100_000}]
        publish('embeddings-sdne', resume('embeddings-sdne', jobs, sdne_growth))
    if only in (None, 'large'):
        jobs = [
            {'method': 'DeepWalk, 2 walks a node', 'nodes': 1_000_000},
            {'method': 'struc2vec', 'nodes': 100_000},
        ]
        publish('embeddings-large', resume('embeddings-large', jobs, large))
