"""A graph from the user's own node and edge tables."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Literal

from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.data.graph import GraphDataModule
from lightning_graphtrust.errors import require

if TYPE_CHECKING:
    from lightning_graphtrust.data.tables.records import Records

_PROTECTING_RECORDS = ("privacy", "unlearning")


class TableDataModule(GraphDataModule):
    """A node table and an edge table, from files or DataFrames.

    A file is CSV, TSV or other delimited text (also gzipped), Parquet, a workbook, JSON, GraphML or GEXF. Columns are
    given by name, or by position from 0. Ids are text. Each row is encoded by itself, as the guarantees need. One
    error lists all problems with the flags that settle them, and `graphtrust inspect` shows what was read.

    Args:
        nodes: One row per node: its id, its label and its features.
        edges: One row per edge: the ids of its two ends. By default, those in nodes, if that is a graph or a workbook.
        id_column: The node ids.
        label_column: The classes. Null, with a schema or class_names, for a graph without labels.
        split_column: Holds train, val, test or nothing. By default, nodes are split by a hash of their id.
        labels: A table of ids and labels, if nodes has none. One without ids has a row per node, in order.
        features: Further features: a table with ids, JSON that maps ids to lists, or a NumPy or SciPy matrix.
        number_rows_from: For a node table without ids, the id of its first row, such as 0 or 1.
        source_column: One end of an edge. By default, found by a usual name, or else the first column.
        target_column: The other end.
        weight_column: Edge weights, none of them negative. By default, edges have no weights.
        feature_columns: The features. By default, every column that has no other job.
        ignore_columns: Columns to leave out.
        column_types: For each column given, number, category, text (a bag of words), vector (a list of
            values) or indices (a list of the features that are 1).
        categories: For each column given, its values, which become one feature each. Other categories are hashed.
        hash_width: The number of features of a hashed category column.
        text_width: The number of features of a text column.
        index_width: The number of features of an indices column. Privacy and shards need it.
        sparse: Keep the features as a sparse tensor. By default, from 8,193 features of words or categories on.
        scaling: log is sign(x) log2(1 + |x|). standard uses all rows, so privacy and shards refuse it.
        missing_features: For an empty or non-finite number: an error, zero, or zero with a flag beside each number.
        class_names: The classes, in order. By default, the labels that occur, sorted.
        unlabelled: The labels, besides an empty cell, that mean no label. By default -1, NA, unknown and the like.
        duplicate_ids: For an id in several rows: an error, or keep the first or the last row.
        unlisted_nodes: For an edge to an id that is not in nodes: an error, drop the edge, or add the node.
        directed: Keep edges as listed, with messages passing from source to target. By default they are mirrored.
        self_loops: Keep self-loops.
        merge_weights: The weight of an edge that is listed several times in one direction.
        nodes_header: Whether nodes has a header. By default, read off the file, as are the next six.
        edges_header: Whether edges has a header.
        labels_header: Whether labels has a header.
        features_header: Whether features has a header.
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
        edges: Any = None,
        id_column: str | int = "id",
        label_column: str | int | list[str | int] | None = "label",
        split_column: str | int | None = None,
        *,
        labels: Any = None,
        features: Any = None,
        number_rows_from: int | None = None,
        source_column: str | int | None = None,
        target_column: str | int | None = None,
        weight_column: str | int | None = None,
        feature_columns: Sequence[str | int] | None = None,
        ignore_columns: Sequence[str | int] | None = None,
        column_types: dict[Any, str] | None = None,
        categories: dict[Any, list[Any]] | None = None,
        hash_width: int = 32,
        text_width: int = 256,
        index_width: int | None = None,
        sparse: bool | None = None,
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
        labels_header: bool | None = None,
        features_header: bool | None = None,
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
        self._wide_steps: list[str] = []
        given |= {"edges": nodes, "edges_in_nodes": True} if edges is None and nodes is not None else {}
        self._options = TableOptions(
            **{each.name: given[each.name] for each in fields(TableOptions) if each.name in given}
        )
        self.follow(schema)

    def follow(self, schema: str | dict[str, Any] | None) -> None:
        """Read the tables with this schema from now on, as if it had been given to the constructor."""
        from lightning_graphtrust.data.tables.schema import read_schema

        stored = None if schema is None else read_schema(schema)
        self._options = replace(self._options, schema=stored)
        if stored and self._options.number_rows_from is None and self._options.id_column == "id":
            self._options.number_rows_from = stored.get("number_rows_from")
        if stored != self.schema:
            vars(self).pop("graph", None)
            self._class_names = None
        self.graph_wide = list(self._wide_steps)
        if self._options.standardises:
            self.graph_wide.append("scaling=standard, which takes each column's mean and deviation over all nodes")
        if self._options.unlisted_nodes == "add":
            self.graph_wide.append("unlisted_nodes=add, under which a node exists because of other nodes' edges")

    def keep_constant_columns(self) -> None:
        """Call before the tables are read. That a column is constant is a fact about all nodes, and would leak."""
        self._options.drops_constants = False

    def read_records(
        self,
        nodes: Any = None,
        edges: Any = None,
        *,
        known: Sequence[str],
        labels: Any = None,
        features: Any = None,
        strict: bool = True,
        absent: Callable[[str], bool] | None = None,
    ) -> "Records":
        """New or corrected nodes and edges, read with this DataModule's schema and settings.

        Args:
            nodes: A node table with ids. For known nodes, it may hold labels alone.
            edges: An edge table, whose ends are known nodes or those of nodes.
            known: The ids of the graph that the records join.
            labels: The labels of nodes, if they are in a file of their own.
            features: Likewise their features.
            strict: Refuse a label that is not one of the classes. Otherwise its node is unlabelled.
            absent: Whether an id, such as a forgotten one, may be named without a full record. It is among new_ids.

        Example:
            >>> import pandas as pd
            >>> nodes = pd.DataFrame({"id": ["ann", "bo"], "age": [31, 45], "label": ["stay", "leave"]})
            >>> data = TableDataModule(nodes, pd.DataFrame({"source": ["ann"], "target": ["bo"]}))
            >>> records = data.read_records(pd.DataFrame({"id": ["cy"], "age": [7]}), known=data.node_ids)
            >>> records.new_ids, records.rows.tolist(), records.columns["x"].tolist()
            (['cy'], [2], [[3.0]])
        """
        from lightning_graphtrust.data.tables.problems import diagnose
        from lightning_graphtrust.data.tables.records import read_records

        require(nodes is not None or edges is not None, "Give a table of nodes, of edges, or both.")
        require(
            nodes is not None or (labels is None and features is None), "labels and features need a table of nodes."
        )
        schema = self._options.schema or (self.graph is not None and self.schema) or None
        files = {"nodes": nodes, "edges": edges, "labels": labels, "features": features}
        options = replace(
            self._options, **files, schema=schema, strict=strict, number_rows_from=None, edges_in_nodes=False
        )
        return diagnose(lambda options: read_records(options, known, self._split, absent), options)

    @override
    def setup(self, stage: str) -> None:
        callbacks = getattr(self.trainer, "callbacks", ())
        if any(getattr(callback, "role", None) in _PROTECTING_RECORDS for callback in callbacks):
            self.keep_constant_columns()

    @override
    def load(self) -> Data:
        from lightning_graphtrust.data.tables.assembly import assemble
        from lightning_graphtrust.data.tables.problems import diagnose

        data, schema, self.notes, steps = diagnose(assemble, self._options)
        self.schema, self._class_names = schema, schema["class_names"]
        self._numbered = self._options.number_rows_from is not None
        if self._numbered:  # As text they would pass for names.
            data.node_id = [int(node) if node.isdecimal() else node for node in data.node_id]
        self.featureless = not schema["features"]["columns"]
        for step in steps:
            self._note_wide(step)
        return data

    def _note_wide(self, step: str) -> None:
        if step not in self._wide_steps:
            self._wide_steps.append(step)
            self.graph_wide.append(step)

    @property
    @override
    def declares_classes(self) -> bool:
        return bool(self._options.schema or self._options.class_names)
