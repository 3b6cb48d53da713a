"""Pajek's .net files. networkx skips sections, and needs a line for each vertex."""

import re
import shlex

import networkx as nx

from pyg_dagnn.data.cells import is_number
from pyg_dagnn.data.sources import packing
from pyg_dagnn.data.sources.graphs import Graph, from_networkx

VERTICES = re.compile(r'\s*\*vertices\s+(\d+)', re.IGNORECASE)
_LINES = ('arcs', 'edges', 'matrix')
_SHAPES = (
    'ellipse',
    'box',
    'diamond',
    'triangle',
    'cross',
    'empty',
    'house',
    'man',
    'woman',
)
_DRAWING = 's_size x_fact y_fact phi r q ic bc bw lc la lr lphi fos font sh url'.split()


def read(name: str, lines: list[str]) -> Graph:
    count, sections = _sections(lines)
    packing.check_size(256 * count)
    vertices = sections.pop('vertices', [])
    if len(sections) > 1 or not sections.keys() <= {*_LINES}:
        raise ValueError('it needs a single section of *Arcs, *Edges or *Matrix')
    names = {str(n): str(n) for n in range(1, count + 1)}
    attributes = {}
    for number, *rest in vertices:
        names[number] = rest[0] if rest else number
        attributes[number] = _attributes(rest[1:])
    if len(names) != count:  # networkx keeps an `id` that it is given
        names = {number: names[number] for number in attributes}
    if len({*names.values()}) != count:
        raise ValueError(
            f'it declares {count:,} vertices, each with a label of its own'
        )

    is_directed = 'arcs' in sections or 'matrix' in sections
    if not sections:
        is_directed = any(line.lower().startswith('*arcs') for line in lines)
    graph = nx.MultiDiGraph() if is_directed else nx.MultiGraph()
    graph.add_nodes_from((names[n], attributes.get(n, {})) for n in names)
    labels = list(names.values())
    for i, row in enumerate(sections.get('matrix', ())):
        if len(row) != count or len(sections['matrix']) != count:
            raise ValueError(f'its matrix is not {count} by {count}')
        weights = zip(labels, map(float, row))
        graph.add_weighted_edges_from((labels[i], j, w) for j, w in weights if w)
    for row in sections.get('arcs') or sections.get('edges', []):
        ends = [names.get(end, end) for end in row[:2]]
        if len(ends) < 2 or not all(end in graph for end in ends):
            raise ValueError(f'the line {" ".join(row)!r} does not join two vertices')
        weighted = len(row) > 2 and is_number(row[2])
        graph.add_edge(*ends, **({'weight': float(row[2])} if weighted else {}))
    return from_networkx(name, graph)


def _sections(lines: list[str]) -> tuple[int, dict[str, list[list[str]]]]:
    """The number of vertices, and the rows of each section that has any."""
    counts, section = [], ''
    sections: dict[str, list[list[str]]] = {}
    for line in lines:
        if found := VERTICES.match(line):
            counts.append(int(found[1]))
        if line.lstrip().startswith('*'):
            section = line.split()[0][1:].lower()
        elif section not in ('', 'network'):
            words = shlex.split(line) if '"' in line else line.split()
            sections.setdefault(section, []).append(words)
    if len(counts) > 1:
        raise ValueError('it holds several networks, or a partition')
    return counts[0], sections


def _attributes(words: list[str]) -> dict[str, str]:
    """The pairs that follow a vertex's place and shape, less hints for drawing."""
    while words and (is_number(words[0]) or words[0].lower() in _SHAPES):
        words = words[1:]
    pairs = zip(words[::2], words[1::2])
    return {key: value for key, value in pairs if key.lower() not in _DRAWING}
