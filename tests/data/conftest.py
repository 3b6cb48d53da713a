import pytest

from pyg_dagnn.data import read_graph


@pytest.fixture
def read(tmp_path):
    """`read_graph` on texts, in which ` / ` separates lines."""

    def read(edges, nodes=None, suffix='.csv', **options):
        paths = tmp_path / f'edges{suffix}', tmp_path / 'nodes.csv'
        for path, text in zip(paths, (edges, nodes or '')):
            path.write_text(text.replace(' / ', '\n') + '\n', 'utf-8')
        return read_graph(*paths[: 1 + bool(nodes)], **options)

    return read
