"""What PyG's loaders call as `torch.ops.torch_sparse`."""

import torch
from torch import Tensor

from pyg_dagnn.extras.registry import EdgeType, Operators

from .storage import ind2ptr, ptr2ind

Tensors = dict[str, Tensor]
Sample = tuple[Tensors, Tensors, Tensors, Tensors]  # nodes, sources, targets, edges
_SAMPLE = '(Dict(str, Tensor), Dict(str, Tensor), Dict(str, Tensor), Dict(str, Tensor))'

operator = Operators('torch_sparse')
operator('(Tensor index, int size) -> Tensor')(ind2ptr)
operator('(Tensor ptr, int size) -> Tensor')(ptr2ind)


@operator(
    '(Tensor rowptr, Tensor col, Tensor? value, int parts, bool recursive) -> Tensor'
)
def partition(
    rowptr: Tensor, col: Tensor, value: Tensor | None, parts: int, recursive: bool
) -> Tensor:
    from pyg_dagnn.graph.clustering import metis

    return metis(rowptr, col, parts, None, value, recursive)


@operator('(Tensor rowptr, Tensor col, Tensor start, int walk_length) -> Tensor')
def random_walk(rowptr: Tensor, col: Tensor, start: Tensor, walk_length: int) -> Tensor:
    from pyg_dagnn.graph import walks

    return walks.random_walk(rowptr, col, start, walk_length)[0]


@operator(
    '(Tensor colptr, Tensor row, Tensor seed, int[] counts, bool replace,'
    ' bool directed) -> (Tensor, Tensor, Tensor, Tensor)'
)
def neighbor_sample(
    colptr: Tensor,
    row: Tensor,
    seed: Tensor,
    counts: list[int],
    replace: bool,
    directed: bool,
) -> tuple[Tensor, ...]:
    from pyg_dagnn.graph.sampling import Relation, Subgraph

    batch = Subgraph({'': Relation(colptr, row)}, {'': seed}).grow(
        {'': counts}, replace
    )
    return batch.nodes(), *(batch.drawn() if directed else batch.induced())


@operator(
    '(str[] node_types, (str, str, str)[] edge_types, Dict(str, Tensor) colptr,'
    ' Dict(str, Tensor) row, Dict(str, Tensor) seed, Dict(str, int[]) counts, int hops,'
    f' bool replace, bool directed) -> {_SAMPLE}'
)
def hetero_neighbor_sample(
    node_types: list[str],
    edge_types: list[EdgeType],
    colptr: Tensors,
    row: Tensors,
    seed: Tensors,
    counts: dict[str, list[int]],
    hops: int,
    replace: bool,
    directed: bool,
) -> Sample:
    from pyg_dagnn.graph.sampling import Relation, Subgraph

    relations = {}
    for kind in edge_types:
        name = '__'.join(kind)
        relations[name] = Relation(colptr[name], row[name], kind[0], kind[2])
    batch = Subgraph(relations, seed, kinds=node_types)
    batch.grow({name: each[:hops] for name, each in counts.items()}, replace)
    nodes = {kind: batch.nodes(kind) for kind in node_types}
    return nodes, *batch.by_relation(batch.drawn if directed else batch.induced)


@operator(
    '(Dict(str, Tensor) colptr, Dict(str, Tensor) row, Dict(str, Tensor) seed,'
    f' Dict(str, int[]) counts, int hops) -> {_SAMPLE}'
)
def hgt_sample(
    colptr: Tensors,
    row: Tensors,
    seed: Tensors,
    counts: dict[str, list[int]],
    hops: int,
) -> Sample:
    from pyg_dagnn.graph.sampling import Relation, Subgraph
    from pyg_dagnn.graph.sampling.subgraphs import HGT_NEIGHBOURS

    relations = {}
    for name in colptr:
        source, *_, target = name.split('__')
        relations[name] = Relation(colptr[name], row[name], source, target)
    batch = Subgraph(relations, seed, kinds=counts).grow_by_budget(counts, hops)
    nodes = {kind: batch.nodes(kind) for kind in batch.node_counts}
    return nodes, *batch.by_relation(lambda name: batch.induced(name, HGT_NEIGHBOURS))


@operator(
    '(Tensor rowptr, Tensor col, Tensor seed, int depth, int count, bool replace)'
    ' -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)'
)
def ego_k_hop_sample_adj(
    rowptr: Tensor, col: Tensor, seed: Tensor, depth: int, count: int, replace: bool
) -> tuple[Tensor, ...]:
    """Each seed's own subgraph, with its nodes in their order in the graph."""
    from pyg_dagnn.graph.sampling import Relation, Subgraph

    batch = Subgraph({'': Relation(rowptr, col)}, {'': seed}, disjoint=True)
    source, target, entry = batch.grow({'': [count] * depth}, replace).induced()
    nodes, tree = batch.nodes(), batch.seed_of_nodes()
    order = (tree * len(rowptr) + nodes).argsort()
    place = torch.empty_like(order).index_copy_(0, order, torch.arange(len(order)))
    row, by_row = place[target].sort(stable=True)
    entries = (
        ind2ptr(row, len(nodes)),
        place[source[by_row]],
        nodes[order],
        entry[by_row],
    )
    return *entries, ind2ptr(tree, len(seed)), place[: len(seed)]
