"""What a model relies on: how far its validation score falls when that is shuffled."""

import copy
from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch_geometric.data import Data
from tqdm import tqdm

from pyg_dagnn.prediction.features import to_matrix, to_tensor
from pyg_dagnn.prediction.problem import Problem
from pyg_dagnn.prediction.scores import validation_score
from pyg_dagnn.training.classifier import Classifier

GRAPH = '(the graph)'
SHUFFLES = 200  # in all, with one to five for each column


def importances(
    classifier: Classifier, problem: Problem, data: Data, seed: int
) -> pd.Series:
    """By original column, largest first. The graph's nodes are shuffled in it."""
    names, X = problem.schema.columns.feature_names, to_matrix(data.x).tocoo()
    random = np.random.default_rng(seed)

    def score(**changes: torch.Tensor) -> float:
        other = copy.copy(data).update(changes).to(data.y.device)
        out = classifier.outputs(other, data.train_mask)
        return validation_score(out, data, problem.schema)

    def shuffled(feature: int) -> Iterator[float]:
        for _ in range(np.clip(SHUFFLES // (len(names) + 1), 1, 5)):
            order = random.permutation(data.num_nodes)
            if feature == len(names):
                yield score(edge_index=torch.from_numpy(order)[data.edge_index.cpu()])
            else:
                row = np.where(problem.origin[X.col] == feature, order[X.row], X.row)
                yield score(
                    x=to_tensor(
                        scipy.sparse.coo_matrix((X.data, (row, X.col)), X.shape)
                    )
                )

    features = tqdm(range(len(names) + 1), 'explain', disable=None, leave=False)
    falls = score() - np.array([np.mean([*shuffled(n)]) for n in features])
    found = pd.Series(falls, [*names, GRAPH], name='importance')
    return found.sort_values(ascending=False, kind='stable')
