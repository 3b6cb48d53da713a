"""From two DataFrames to predictions: who joins which half of Zachary's karate club."""

import networkx as nx
import pandas as pd

from pyg_dagnn import NodePredictor

club = nx.karate_club_graph()
edges = nx.to_pandas_edgelist(club)  # source, target, weight
truth = pd.Series(nx.get_node_attributes(club, 'club'))
unknown = truth.index % 3 == 0
nodes = pd.DataFrame({'id': truth.index, 'club': truth.mask(unknown)})

predictor = NodePredictor(label='club').fit(nodes, edges)
print(predictor.league)

predictions = predictor.predict(nodes, edges)
print(predictions[unknown])
print(f'Test: {(predictions.label == truth)[unknown].mean():.4f}')
