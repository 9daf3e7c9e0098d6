"""The arguments of ``TableDataModule``, which documents them, as one checked value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lightning_graphtrust.data.cleaning import MERGES
from lightning_graphtrust.data.tables.columns import Dialect, Key
from lightning_graphtrust.errors import require, require_choice, require_count

_CHOICES = {
    "scaling": ("log", "none", "standard"),
    "missing_features": ("error", "zero", "flag"),
    "duplicate_ids": ("error", "first", "last"),
    "unlisted_nodes": ("error", "drop", "add"),
    "merge_weights": MERGES,
}
TYPES = ("number", "category", "text", "vector", "indices")


@dataclass
class TableOptions:
    """Those arguments, and three more.

    Attributes:
        strict: Refuse a label that the schema lacks.
        drops_constants: Leave out constant columns.
        edges_in_nodes: No edge table was given, so the nodes' file must hold one.
    """

    nodes: Any = None
    edges: Any = None
    labels: Any = None
    features: Any = None
    number_rows_from: int | None = None
    id_column: Key = "id"
    label_column: Any = "label"
    split_column: Key | None = None
    source_column: Key | None = None
    target_column: Key | None = None
    weight_column: Key | None = None
    feature_columns: list[Key] | None = None
    ignore_columns: list[Key] = field(default_factory=list)
    column_types: Mapping[Any, str] = field(default_factory=dict)
    categories: Mapping[Any, list[Any]] = field(default_factory=dict)
    hash_width: int = 32
    text_width: int = 256
    index_width: int | None = None
    sparse: bool | None = None
    scaling: str = "log"
    missing_features: str = "error"
    class_names: list[Any] | None = None
    unlabelled: list[Any] | None = None
    duplicate_ids: str = "error"
    unlisted_nodes: str = "error"
    directed: bool = False
    self_loops: bool = False
    merge_weights: str = "mean"
    nodes_header: bool | None = None
    edges_header: bool | None = None
    labels_header: bool | None = None
    features_header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    schema: dict[str, Any] | None = None
    strict: bool = False
    drops_constants: bool = True
    edges_in_nodes: bool = False

    def __post_init__(self) -> None:
        for name in ("feature_columns", "ignore_columns", "class_names", "unlabelled"):
            values = getattr(self, name)
            require(not isinstance(values, Mapping), f"{name} must be a list, not {values!r}.")
            if values is not None:  # A lone name is a list of one, not of its letters.
                setattr(self, name, [values] if isinstance(values, str | int) else list(values))
        self.ignore_columns = self.ignore_columns or []
        self.column_types, self.categories = self.column_types or {}, self.categories or {}
        if isinstance(self.label_column, list | tuple):
            require(len(self.label_column) == 1, "Multi-label targets are not supported: give one label_column.")
            self.label_column = self.label_column[0]
        for name, choices in _CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        require_choice("decimal", self.decimal or ".", (".", ","))
        for key, kind in self.column_types.items():
            require_choice(f"The type of {key!r} in column_types", kind, TYPES)
        require_count("hash_width", self.hash_width, 2)
        require_count("text_width", self.text_width)
        require_count("index_width", 1 if self.index_width is None else self.index_width)
        require_count("number_rows_from", self.number_rows_from or 0, 0)

    @property
    def cleaning(self) -> dict[str, Any]:
        """The arguments of ``clean_edges``. A schema's go first."""
        own = {"directed": self.directed, "self_loops": self.self_loops, "merge": self.merge_weights}
        return {name: self.schema["edges"][name] for name in own} if self.schema else own

    @property
    def standardises(self) -> bool:
        return (self.schema["features"]["scaling"] if self.schema else self.scaling) == "standard"

    def dialect(self, role: str) -> Dialect:
        numbered = bool(self.schema and self.schema.get("numbered_record"))
        return Dialect(getattr(self, f"{role}_header", None), self.delimiter, self.decimal, self.encoding, numbered)
