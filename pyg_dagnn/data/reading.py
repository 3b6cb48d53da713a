"""What the user has said about the tables. None leaves a choice to the reader."""

from dataclasses import dataclass

from pyg_dagnn.data.messages import UsageError, option
from pyg_dagnn.data.table import Key

MERGES = ('sum', 'mean', 'max')
UNKNOWN_NODES = ('drop', 'add')


@dataclass(frozen=True)
class Reading:
    """`read_graph` describes the fields."""

    id: Key | None = None
    source: Key | None = None
    target: Key | None = None
    weight: Key | None = None
    directed: bool | None = None
    merge: str | None = None
    unknown_nodes: str | None = None
    edges_header: bool | None = None
    nodes_header: bool | None = None
    sep: str | None = None
    decimal: str | None = None
    comments: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if (self.source is None) != (self.target is None):
            raise UsageError(f'{option("source")} and {option("target")} go together.')
        for name, choices in ('merge', MERGES), ('unknown_nodes', UNKNOWN_NODES):
            value = getattr(self, name)
            if value is not None and value not in choices:
                raise UsageError(f'{name} must be one of {choices}, got {value!r}.')
        if self.sep is not None and len(self.sep) != 1:
            raise UsageError(f'The separator must be one character, got {self.sep!r}.')
        if self.decimal not in (None, '.', ','):
            raise UsageError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")
        try:
            ''.encode(self.encoding or 'utf-8')
        except LookupError:
            raise UsageError(f'Unknown encoding {self.encoding!r}.') from None

    @property
    def comment_marks(self) -> str:
        return '#%' if self.comments is None else self.comments
