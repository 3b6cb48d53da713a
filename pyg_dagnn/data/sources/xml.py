"""GraphML and GEXF, put into the form that networkx reads, and checked to be whole."""

import copy
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import networkx as nx

from pyg_dagnn.data.sources.graphs import Graph, from_networkx, with_captions

Elements = dict[str, list[Element]]  # by tag
_GEXF = re.compile(rb'http://(?:www\.)?gexf\.net/1\.[23](?:draft)?')
_GEXF_TYPES = ('integer', 'long', 'float', 'double', 'boolean', 'string')


def graphml(name: str, content: bytes) -> Graph:
    root = ElementTree.fromstring(content)
    elements = _elements(root)
    for key in elements['key']:
        has_default = any(_tag(child) == 'default' for child in key)
        if has_default and key.get('for', 'all') == 'all':
            raise ValueError(
                f'the key {key.get("id")!r} has a default for="all". Give it '
                'for="node" or for="edge"'
            )
        if 'yfiles.type' not in key.attrib:  # the standard makes both optional
            key.attrib.setdefault('attr.name', key.get('id', ''))
            key.attrib.setdefault('attr.type', 'string')
    declared = {key.get('id') for key in elements['key']}
    for id in {data.get('key', '') for data in elements['data']} - declared:
        about = {'id': id, 'attr.name': id, 'attr.type': 'string'}
        root.insert(0, Element(root.tag.removesuffix('graphml') + 'key', about))
    _one_direction(elements, 'edgedefault', 'directed', ('true', '1'))
    graph = _read(root, lambda file: nx.read_graphml(file, force_multigraph=True))
    return from_networkx(name, graph)


def gexf(name: str, content: bytes) -> Graph:
    # Version 1.3 has several namespaces in use, and writes nodes and edges as 1.2 does.
    root = ElementTree.fromstring(_GEXF.sub(b'http://www.gexf.net/1.2draft', content))
    elements = _elements(root)
    for attribute in elements['attribute']:
        if attribute.get('type') not in _GEXF_TYPES:  # lists and dates stay text
            attribute.set('type', 'string')
    _one_direction(elements, 'defaultedgetype', 'type', ('directed',))
    return with_captions(from_networkx(name, _read(root, nx.read_gexf)))


def _one_direction(
    elements: Elements, default: str, own: str, directed: tuple[str, ...]
) -> None:
    """Beside directed edges, an undirected one becomes two.

    `default` is the graph's attribute, `own` an edge's, and `directed` its words.
    """
    if not any(own in edge.attrib for edge in elements['edge']):
        return
    graph = elements['graph'][0]
    usual = directed[0] if graph.get(default) == 'directed' else ''
    both_ways = {
        e for e in elements['edge'] if e.attrib.pop(own, usual) not in directed
    }
    if len(both_ways) == len(elements['edge']):
        graph.set(default, 'undirected')
        return
    graph.set(default, 'directed')
    for parent in graph, *elements['edges']:
        for edge in list(parent):
            source, target = edge.get('source', ''), edge.get('target', '')
            if edge in both_ways and source != target:
                back = copy.deepcopy(edge)
                back.attrib.pop('id', None)
                back.attrib.update(source=target, target=source)
                parent.append(back)


def _read(root: Element, reader: Callable[[io.BytesIO], nx.Graph]) -> nx.Graph:
    """networkx skips what it does not know, so what it read is counted."""
    if root.tag == 'graphml':  # without a namespace
        root.set('xmlns', nx.readwrite.graphml.GraphML.NS_GRAPHML)
    graph, elements = reader(io.BytesIO(ElementTree.tostring(root))), _elements(root)
    ids = Counter(node.get('id') for node in elements['node'])
    for id, count in ids.most_common(1):
        if count > 1:
            raise ValueError(f'the node {id!r} is declared {count} times')
    missing = sum(id not in graph for id in ids)
    lost = len(elements['edge']) - graph.number_of_edges()
    if missing or lost > 0:
        several = len(elements['graph']) > 1
        cause = 'a nested or a second graph' if several else 'edges that share an id'
        raise ValueError(
            f'it has {cause}, so {missing:,} nodes and {max(lost, 0):,} edges would be '
            'lost. Save it as one flat graph'
        )
    return graph


def _elements(root: Element) -> Elements:
    found = defaultdict(list)
    for element in root.iter():
        found[_tag(element)].append(element)
    return found


def _tag(element: Element) -> str:
    return element.tag.rpartition('}')[2]
