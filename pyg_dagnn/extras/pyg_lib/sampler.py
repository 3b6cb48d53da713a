"""Neighbour sampling and walks, on a graph with a row of `col` for each node."""

from typing import TypeVar

import torch
from torch import Tensor

from pyg_dagnn.extras.registry import EdgeType, Operators

T = TypeVar('T')
Tensors = dict[str, Tensor]
Counts = dict[str, list[int]]
_ONE = ('', '', '')  # the edge type of a homogeneous graph
_OPTIONS = (
    'bool csc=False, bool replace=False, bool directed=True, bool disjoint=False,'
    ' str temporal_strategy="uniform", bool return_edge_id=True'
)

operator = Operators('pyg')


@operator(
    '(Tensor rowptr, Tensor col, Tensor seed, int[] num_neighbors,'
    ' Tensor? node_time=None, Tensor? edge_time=None, Tensor? seed_time=None,'
    f' Tensor? edge_weight=None, {_OPTIONS})'
    ' -> (Tensor, Tensor, Tensor, Tensor?, int[], int[])'
)
def neighbor_sample(
    rowptr: Tensor,
    col: Tensor,
    seed: Tensor,
    num_neighbors: list[int],
    node_time: Tensor | None = None,
    edge_time: Tensor | None = None,
    seed_time: Tensor | None = None,
    edge_weight: Tensor | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = 'uniform',
    return_edge_id: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, list[int], list[int]]:
    name = '__'.join(_ONE)
    rows, cols, node, edge, node_counts, edge_counts = _hetero_neighbor_sample(
        [''],
        [_ONE],
        {name: rowptr},
        {name: col},
        {'': seed},
        {name: num_neighbors},
        None if node_time is None else {'': node_time},
        None if edge_time is None else {name: edge_time},
        None if seed_time is None else {'': seed_time},
        None if edge_weight is None else {name: edge_weight},
        csc,
        replace,
        directed,
        disjoint,
        temporal_strategy,
        return_edge_id,
    )
    edges = None if edge is None else edge[name]
    return rows[name], cols[name], node[''], edges, node_counts[''], edge_counts[name]


@operator(
    '(str[] node_types, (str, str, str)[] edge_types, Dict(str, Tensor) rowptr_dict,'
    ' Dict(str, Tensor) col_dict, Dict(str, Tensor) seed_dict,'
    ' Dict(str, int[]) num_neighbors_dict, Dict(str, Tensor)? node_time_dict=None,'
    ' Dict(str, Tensor)? edge_time_dict=None, Dict(str, Tensor)? seed_time_dict=None,'
    f' Dict(str, Tensor)? edge_weight_dict=None, {_OPTIONS})'
    ' -> (Dict(str, Tensor), Dict(str, Tensor), Dict(str, Tensor), Dict(str, Tensor)?,'
    ' Dict(str, int[]), Dict(str, int[]))'
)
def _hetero_neighbor_sample(
    node_types: list[str],
    edge_types: list[EdgeType],
    rowptr_dict: Tensors,
    col_dict: Tensors,
    seed_dict: Tensors,
    num_neighbors_dict: Counts,
    node_time_dict: Tensors | None = None,
    edge_time_dict: Tensors | None = None,
    seed_time_dict: Tensors | None = None,
    edge_weight_dict: Tensors | None = None,
    csc: bool = False,
    replace: bool = False,
    directed: bool = True,
    disjoint: bool = False,
    temporal_strategy: str = 'uniform',
    return_edge_id: bool = True,
) -> tuple[Tensors, Tensors, Tensors, Tensors | None, Counts, Counts]:
    """Edge types are named `source__relation__target` here."""
    from pyg_dagnn.graph.sampling import Relation, Subgraph

    if not directed:
        raise NotImplementedError("pyg-lib has no directed=False. Use 'induced'.")
    if temporal_strategy not in ('uniform', 'last'):
        raise ValueError(
            f"temporal_strategy is uniform or last, got '{temporal_strategy}'."
        )
    if node_time_dict and edge_time_dict:
        raise ValueError('Pass the times of the nodes or of the edges, not both.')
    relations = {}
    for kind in edge_types:
        name, (source, _, target) = '__'.join(kind), kind if csc else kind[::-1]
        relations[name] = Relation(
            rowptr_dict[name],
            col_dict[name],
            source,
            target,
            (node_time_dict or {}).get(source),
            (edge_time_dict or {}).get(name),
            (edge_weight_dict or {}).get(name),
        )
    batch, limit = Subgraph(relations, seed_dict, disjoint, node_types), None
    if node_time_dict or edge_time_dict:
        if not disjoint:
            raise ValueError('Temporal sampling needs disjoint=True.')
        limit = _limit(seed_dict, seed_time_dict or {}, node_time_dict or {})
    batch.grow(num_neighbors_dict, replace, limit, temporal_strategy == 'last')

    like = next(iter(seed_dict.values()))
    nodes = {kind: batch.nodes(kind) for kind in node_types}
    if disjoint:  # PyG transposes these back
        nodes = {
            k: torch.stack([batch.seed_of_nodes(k), v]).t() for k, v in nodes.items()
        }
    sources, targets, edges, nodes = (
        {key: x.to(like) for key, x in each.items()}
        for each in (*batch.by_relation(batch.drawn), nodes)
    )
    row, col = (sources, targets) if csc else (targets, sources)
    edge_ids = edges if return_edge_id else None
    return row, col, nodes, edge_ids, batch.node_counts, batch.edge_counts


def hetero_neighbor_sample(
    rowptr_dict: dict[EdgeType, Tensor],
    col_dict: dict[EdgeType, Tensor],
    seed_dict: Tensors,
    num_neighbors_dict: dict[EdgeType, list[int]],
    node_time_dict: Tensors | None = None,
    edge_time_dict: dict[EdgeType, Tensor] | None = None,
    seed_time_dict: Tensors | None = None,
    edge_weight_dict: dict[EdgeType, Tensor] | None = None,
    *options: bool | str,
    **named: bool | str,
) -> tuple[object, ...]:
    """The options are those of `neighbor_sample`, from `csc` on."""
    kinds = {'__'.join(kind): kind for kind in rowptr_dict}

    def by_name(values: dict[EdgeType, T] | None) -> dict[str, T] | None:
        return None if values is None else {'__'.join(k): v for k, v in values.items()}

    def by_type(values: dict[str, T] | None) -> dict[EdgeType, T] | None:
        return None if values is None else {kinds[k]: v for k, v in values.items()}

    row, col, node, edge, node_counts, edge_counts = (
        torch.ops.pyg.hetero_neighbor_sample(
            sorted(
                {end for source, _, target in rowptr_dict for end in (source, target)}
            ),
            list(rowptr_dict),
            by_name(rowptr_dict),
            by_name(col_dict),
            seed_dict,
            by_name(num_neighbors_dict),
            node_time_dict,
            by_name(edge_time_dict),
            seed_time_dict,
            by_name(edge_weight_dict),
            *options,
            **named,
        )
    )
    return (
        by_type(row),
        by_type(col),
        node,
        by_type(edge),
        node_counts,
        by_type(edge_counts),
    )


def subgraph(
    rowptr: Tensor, col: Tensor, nodes: Tensor, return_edge_id: bool = True
) -> tuple[Tensor, Tensor, Tensor | None]:
    from pyg_dagnn.graph.sampling import Relation, Subgraph

    source, target, entry = Subgraph({'': Relation(rowptr, col)}, {'': nodes}).induced()
    offsets = torch.searchsorted(target, torch.arange(len(nodes) + 1, device='cpu'))
    return offsets.to(col), source.to(col), entry.to(col) if return_edge_id else None


@operator(
    '(Tensor rowptr, Tensor col, Tensor seed, int walk_length, float p, float q)'
    ' -> Tensor'
)
def random_walk(
    rowptr: Tensor,
    col: Tensor,
    seed: Tensor,
    walk_length: int,
    p: float = 1.0,
    q: float = 1.0,
) -> Tensor:
    from pyg_dagnn.graph import walks

    return walks.random_walk(rowptr, col, seed, walk_length, p, q)[0]


def _limit(seeds: Tensors, seed_time: Tensors, node_time: Tensors) -> Tensor:
    """The latest time that each seed may see, which is its own unless one is given."""
    limits = []
    for kind, nodes in seeds.items():
        if kind not in seed_time and kind not in node_time:
            raise ValueError(
                'The seeds have no time. Pass input_time or edge_label_time.'
            )
        limits.append(seed_time[kind] if kind in seed_time else node_time[kind][nodes])
        if len(limits[-1]) != len(nodes):
            raise ValueError(
                f'There are {len(nodes)} seeds, but {len(limits[-1])} times.'
            )
    return torch.cat(limits)
