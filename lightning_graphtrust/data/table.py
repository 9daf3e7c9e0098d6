"""A graph from the user's own node and edge tables."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Literal

from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.data.graph import GraphDataModule


class TableDataModule(GraphDataModule):
    """A node table and an edge table: CSV, TSV or whitespace-separated text (also gzipped), Parquet or DataFrames.

    Columns are given by name, or by position from 0. Ids are text. By default each row is encoded by itself, as the
    guarantees need, and `graphtrust inspect` shows what was read.

    Args:
        nodes: One row per node: its id, its label and its features.
        edges: One row per edge: the ids of its two ends.
        id_column: The node ids.
        label_column: The classes. Null, with a schema or class_names, for a graph without labels.
        split_column: Holds train, val, test or nothing. By default, nodes are split by a hash of their id.
        source_column: One end of an edge. By default, found by a usual name, or else the first column.
        target_column: The other end.
        weight_column: Edge weights, none of them negative. By default, edges have no weights.
        feature_columns: The features. By default, every column that has no other job.
        ignore_columns: Columns to leave out.
        column_types: For each column given, number, category, text (a bag of words) or vector.
        categories: For each column given, its values, which become one feature each. Other categories are hashed.
        hash_width: The number of features of a hashed category column.
        text_width: The number of features of a text column.
        scaling: log is sign(x) log2(1 + |x|). standard uses all rows, so privacy and shards refuse it.
        missing_features: For an empty or non-finite number: an error, zero, or zero with a flag beside each number.
        class_names: The classes, in order. By default, the labels that occur, sorted.
        unlabelled: The labels, besides an empty cell, that mean no label. By default -1, NA, null and the like.
        duplicate_ids: For an id in several rows: an error, or keep the first or the last row.
        unlisted_nodes: For an edge to an id that is not in nodes: an error, drop the edge, or add the node.
        directed: Keep edges as listed, with messages passing from source to target. By default they are mirrored.
        self_loops: Keep self-loops.
        merge_weights: The weight of an edge that is listed several times in one direction.
        nodes_header: Whether nodes has a header. By default, read off the file, as are the next four.
        edges_header: Whether edges has a header.
        delimiter: One character, tab or whitespace.
        decimal: The decimal mark, a point or a comma.
        encoding: Needed if it is not UTF-8, UTF-16 or Windows-1252.
        schema: Read the tables as a trained model's were: another TableDataModule's schema, or a run or export folder.
            It overrides the arguments on features, classes and the cleaning of edges.

    Example:
        >>> import pandas as pd
        >>> nodes = pd.DataFrame({"id": ["ann", "bo"], "age": [31, 45], "label": ["stay", "leave"]})
        >>> data = TableDataModule(nodes, pd.DataFrame({"source": ["ann"], "target": ["bo"]}))
        >>> data.class_names, data.graph.edge_index.tolist()
        (['leave', 'stay'], [[0, 1], [1, 0]])
    """

    def __init__(
        self,
        nodes: Any,
        edges: Any,
        id_column: str | int = "id",
        label_column: str | int | list[str | int] | None = "label",
        split_column: str | int | None = None,
        *,
        source_column: str | int | None = None,
        target_column: str | int | None = None,
        weight_column: str | int | None = None,
        feature_columns: Sequence[str | int] | None = None,
        ignore_columns: Sequence[str | int] | None = None,
        column_types: dict[Any, str] | None = None,
        categories: dict[Any, list[Any]] | None = None,
        hash_width: int = 32,
        text_width: int = 256,
        scaling: Literal["log", "none", "standard"] = "log",
        missing_features: Literal["error", "zero", "flag"] = "error",
        class_names: Sequence[str | int | float] | None = None,
        unlabelled: Sequence[str | int] | None = None,
        duplicate_ids: Literal["error", "first", "last"] = "error",
        unlisted_nodes: Literal["error", "drop", "add"] = "error",
        directed: bool = False,
        self_loops: bool = False,
        merge_weights: Literal["mean", "sum", "max"] = "mean",
        nodes_header: bool | None = None,
        edges_header: bool | None = None,
        delimiter: str | None = None,
        decimal: Literal[".", ","] | None = None,
        encoding: str | None = None,
        schema: str | dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        given = locals()
        from lightning_graphtrust.data.tables.options import TableOptions  # Here, since pyarrow is slow to import.

        super().__init__(**kwargs)
        self.name = "tables"  # An export names its data, and a file's name may say too much.
        self._sources = (nodes, edges)
        self._options = TableOptions(**{option.name: given[option.name] for option in fields(TableOptions)})
        self.follow(schema)

    def follow(self, schema: str | dict[str, Any] | None) -> None:
        """Read the tables with this schema from now on, as if it had been given to the constructor."""
        from lightning_graphtrust.data.tables.schema import read_schema

        self._options = replace(self._options, schema=None if schema is None else read_schema(schema))
        if self._options.schema != self.schema:
            vars(self).pop("graph", None)
        self.graph_wide = []
        if self._options.standardises:
            self.graph_wide.append("scaling=standard, which takes each column's mean and deviation over all nodes")
        if self._options.unlisted_nodes == "add":
            self.graph_wide.append("unlisted_nodes=add, under which a node exists because of other nodes' edges")

    @override
    def load(self) -> Data:
        from lightning_graphtrust.data.tables.assembly import assemble

        data, schema, self.notes = assemble(*self._sources, self._options)
        self.schema, self._class_names = schema, schema["class_names"]
        self.featureless = not schema["features"]["columns"]
        return data

    @property
    @override
    def class_names(self) -> list[str]:
        _ = self.graph
        return super().class_names

    @property
    @override
    def _declares_classes(self) -> bool:
        return bool(self._options.schema or self._options.class_names)
