"""What the user has said about the tables. None leaves a choice to the reader."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from pyg_dagnn.data.messages import UsageError, option
from pyg_dagnn.data.table import Key, Table

MERGES = ('sum', 'mean', 'max')
UNKNOWN_NODES = ('drop', 'add')
_KEPT = ('directed', 'merge', 'unknown_nodes', 'comments')  # no table shows these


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
    trained: 'Reading | None' = None  # settles what the tables themselves leave open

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

    def given(self) -> dict[str, Key | bool]:
        values = ((name, getattr(self, name)) for name in OPTIONS)
        return {name: value for name, value in values if value is not None}

    def after(self, training: Mapping[str, Key | bool]) -> 'Reading':
        """With a training's options for the graph, and its dialect in reserve."""
        trained = Reading(**training)  # type: ignore[arg-type]
        kept = {n: training[n] for n in _KEPT if n in training} | self.given()
        return replace(self, trained=trained, **kept)  # type: ignore[arg-type]

    def apply_to(self, table: Table) -> None:
        table.decimal = self.decimal
        table.trained_decimal = self.trained.decimal if self.trained else None

    @property
    def comment_marks(self) -> str:
        return '#%' if self.comments is None else self.comments


OPTIONS = [field.name for field in fields(Reading) if field.name != 'trained']
