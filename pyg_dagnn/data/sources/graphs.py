"""Graph formats, through networkx."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import networkx as nx
import pandas as pd

from pyg_dagnn.data.messages import option
from pyg_dagnn.data.sources.text import Text
from pyg_dagnn.data.table import Table

_DRAWING = ('viz', 'graphics')
_EDGE_KEYS = ('id', 'key', 'networkx_key')
_GML_STRING_OR = r'"[^"]*"|'


class Graph(NamedTuple):
    edges: Table
    nodes: Table | None = None  # the ids, and then any attributes
    directed: bool | None = None  # if the format says
    is_matrix: bool = False


def from_networkx(name: str, graph: nx.Graph) -> Graph:
    triples = list(graph.edges(data=True))
    edges = _attributes(graph, 'edge', (row for *_, row in triples))
    edges = edges.drop(columns=[*_EDGE_KEYS], errors='ignore')
    if 'weight' in edges:
        edges['weight'] = edges['weight'].fillna(1)
    for n, end in enumerate(('source', 'target')):
        ids = pd.Series([str(triple[n]) for triple in triples], dtype=object)
        edges.insert(n, end, ids, allow_duplicates=True)

    nodes = _attributes(graph, 'node', graph.nodes.values())
    texts = [str(node) for node in graph]
    if 'label' in nodes and [*map(str, nodes['label'])] == texts:
        del nodes['label']  # GEXF repeats the id
    numbered = all(type(node) is int for node in graph)
    ids = pd.Series(list(graph)) if numbered else pd.Series(texts, dtype=object)
    nodes.insert(0, 'node', ids, allow_duplicates=True)
    tables = (Table.of(name, frame, index=False) for frame in (edges, nodes))
    return Graph(next(tables), next(tables), graph.is_directed())


def gml(name: str, text: str) -> Graph:
    """Nodes go by their labels, if each has its own."""
    # networkx reads 1e-05 as 1, and refuses a repeated edge unless it is told of them.
    text = _outside_strings(r'(?<![\w.])(\d+)([eE][-+]?\d+)\b', r'\1.0\2', text)
    text = _outside_strings(r'\bmultigraph\s+\d', '', text)
    text = _outside_strings(r'\b(graph\s*\[)', r'\1 multigraph 1 ', text)
    graph = nx.parse_gml(text, label=None)
    labels = nx.get_node_attributes(graph, 'label')
    if len({*labels.values()}) == len(graph):
        graph = nx.relabel_nodes(graph, labels)
    return with_captions(from_networkx(name, graph))


def neighbours(text: Text, has_kind: bool) -> Graph:
    """A node and then its neighbours. In SIF, the kind of link comes between them."""
    lines = text.lines.to_pylist()
    if not has_kind and '#' in text.reading.comment_marks:
        lines = [re.sub(r'\s#(\s.*)?$', '', line.rstrip()) for line in lines]
    sep = text.reading.sep
    if sep is None and any('\t' in line for line in lines):
        sep = '\t'
    rows = [[cell.strip() for cell in line.strip().split(sep)] for line in lines]
    if sep is None and all(len(row) == 1 for row in rows):
        raise ValueError(f'no edges. Name the separator with {option("sep")}')
    graph = nx.MultiDiGraph()
    for node, *rest in rows:
        others = rest[1:] if has_kind else rest
        if rest and not others:
            raise ValueError(f'the link {rest[0]!r} from {node!r} has no target')
        graph.add_node(node)
        graph.add_edges_from((node, other) for other in others if other)
    return from_networkx(text.name, graph)._replace(directed=None)


def edges_with_dicts(text: Text) -> Graph | None:
    """Lines such as `0 1 {'weight': 9}`, if the text has that form."""
    found = re.match(r'[^{]*(\W)\{.*\}\s*$', text.texts[0]) if text.texts else None
    if found is None:
        return None
    lines = [line.strip() for line in text.lines.to_pylist()]
    graph = nx.parse_edgelist(lines, None, found[1], nx.MultiDiGraph)
    if graph.number_of_edges() < len(lines):
        raise ValueError('a line is not an edge')
    return from_networkx(text.name, graph)._replace(directed=None)


def _attributes(
    graph: nx.Graph, kind: str, rows: Iterable[Mapping[str, object]]
) -> pd.DataFrame:
    default = graph.graph.get(f'{kind}_default', {})
    frame = pd.DataFrame([{**default, **row} for row in rows], dtype=object)
    return frame.drop(columns=[*_DRAWING], errors='ignore').convert_dtypes()


def with_captions(graph: Graph) -> Graph:
    """In GEXF and GML, `label` is a caption, unless most nodes share theirs."""
    nodes = graph.nodes
    if nodes is not None and 'label' in nodes.names:
        column = nodes.names.index('label')
        shared = nodes.frame.iloc[:, column].dropna().duplicated(keep=False)
        if shared.sum() <= len(shared) / 2 or nodes.named(['class']) is not None:
            nodes.caption = column
    return graph


def _outside_strings(pattern: str, replacement: str, text: str) -> str:
    def replace(found: re.Match[str]) -> str:
        return found[0] if found[0].startswith('"') else found.expand(replacement)

    return re.sub(_GML_STRING_OR + pattern, replace, text)
