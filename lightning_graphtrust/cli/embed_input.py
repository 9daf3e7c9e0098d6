"""What ``graphtrust embed`` reads: a TU data set, or an edge table with a graph column."""

import zipfile
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch_geometric.data import Data

from lightning_graphtrust.cli.options.embed import given_flags, refuse_flags
from lightning_graphtrust.data.collection_graphs import clean_graphs
from lightning_graphtrust.data.named.catalogue import COLLECTIONS
from lightning_graphtrust.data.tu import locate_tu, read_tu
from lightning_graphtrust.errors import require

_COLUMNS = ("graph_column", "source_column", "target_column", "weight_column", "node_column", "label_column")
_DIALECT = ("delimiter", "encoding", "decimal")
_NODE_TABLE = ("node_column", "label_column", "feature_columns", "nodes_header")


@dataclass(frozen=True)
class GraphInput:
    """Graphs, and what is known of them.

    Attributes:
        notes: How they were read. The counts depend on the edges.
        settings: They tell A-DOGE where the node data is.
        columns: The names of the node features.
        classes: Each graph's class.
        node_labels: The values behind a TU set's one-hot columns.
    """

    graphs: list[Data]
    notes: dict[str, int | str]
    settings: dict[str, Any]
    columns: list[str]
    classes: list[str] | None = None
    node_labels: list[list[int]] = field(default_factory=list)


def read_input(options: Namespace, node_labels: list[list[int]] | None) -> GraphInput:
    """``node_labels`` are those of an earlier embedding, whose columns these graphs must get."""
    path = Path(options.input).expanduser()
    if not path.exists() and options.input.upper() in COLLECTIONS:
        path = locate_tu(options.input.upper())
    require(path.exists(), f"There is no {path}, nor is it one of the sets {', '.join(COLLECTIONS)}.")
    is_archive = path.suffix.lower() == ".zip" or (path.suffix.lower() != ".xlsx" and zipfile.is_zipfile(path))
    if is_archive or (path.is_dir() and not any(path.rglob("*.parquet"))):
        return _read_tu(path, options, node_labels)
    return _read_table(path, options)


def _read_tu(path: Path, options: Namespace, node_labels: list[list[int]] | None) -> GraphInput:
    flags = (*_COLUMNS, *_DIALECT, *_NODE_TABLE, "nodes", "edges_header")
    refuse_flags(options, flags, f"is for an edge table, but {path} is a TU data set.")
    used = options.method == "adoge"
    found = read_tu(
        path, node_labels=node_labels if used else [], node_attributes=used, edge_weights=bool(options.edge_weights)
    )
    notes = found.notes | (clean_graphs(found.graphs, directed=False, self_loops=False) if options.simplify else {})
    settings = {"label_columns": sum(map(len, found.node_labels))} if found.feature_names else {}
    classes = [found.class_names[int(graph.y)] for graph in found.graphs] if found.class_names else None
    return GraphInput(found.graphs, notes, settings, found.feature_names, classes, found.node_labels)


def _read_table(path: Path, options: Namespace) -> GraphInput:
    from lightning_graphtrust.data.graph_table import GraphColumns, read_graph_table  # It loads pyarrow.
    from lightning_graphtrust.data.tables.columns import Dialect

    refuse_flags(options, ("edge_weights",), "is for a TU data set. For a table, give --weight_column.")
    if options.nodes is None:
        refuse_flags(options, _NODE_TABLE, "is for a table of nodes. Give one as --nodes.")
        require(
            options.epsilon is None,
            "A private release publishes each graph's number of nodes, which would reveal edges if it were read off "
            "them. List the nodes in a table with a graph and a node column, and give it as --nodes.",
        )
    chosen = {name.removesuffix("_column"): key for name, key in given_flags(options, _COLUMNS).items()}
    columns, shared = GraphColumns(**chosen, features=options.feature_columns or ()), given_flags(options, _DIALECT)
    dialects = Dialect(options.edges_header, **shared), Dialect(options.nodes_header, **shared)
    found = read_graph_table(path, options.nodes, columns, *dialects, options.simplify)
    settings = {"node_label": None if options.label_column is None else "node_label", "label_columns": 0}
    return GraphInput(found.graphs, found.notes, settings, found.feature_names)
