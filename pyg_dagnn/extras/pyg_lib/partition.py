from torch import Tensor


def metis(
    rowptr: Tensor,
    col: Tensor,
    num_partitions: int,
    node_weight: Tensor | None = None,
    edge_weight: Tensor | None = None,
    recursive: bool = False,
) -> Tensor:
    from pyg_dagnn.graph import clustering

    return clustering.metis(
        rowptr, col, num_partitions, node_weight, edge_weight, recursive
    )
