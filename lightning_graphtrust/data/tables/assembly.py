"""From a node table and an edge table to a graph, its schema, and notes on what was dropped or merged."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from torch_geometric.data import Data

from lightning_graphtrust.data.cleaning import Notes, clean_edges
from lightning_graphtrust.data.tables.columns import Key, is_position, listing
from lightning_graphtrust.data.tables.edges import EdgeList, UnlistedEnds, read_edges, read_weights
from lightning_graphtrust.data.tables.ids import IdIndex, read_ids
from lightning_graphtrust.data.tables.nodes import encode_nodes, open_nodes
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.data.tables.problems import Findings
from lightning_graphtrust.data.tables.scope import kind_columns, refuse_arbitrary_directions
from lightning_graphtrust.errors import require


class Assembled(NamedTuple):
    """``graph_wide`` lists the steps by which all rows decided something about each."""

    data: Data
    schema: dict[str, Any]
    notes: Notes
    graph_wide: list[str]


def assemble(options: TableOptions) -> Assembled:
    notes: Notes = {}
    found = Findings()
    rows = open_nodes(options, notes).unique(options, notes)
    ids, origin = IdIndex(read_ids(rows.ids)), rows.table.origin
    with found.collect():
        nodes = encode_nodes(rows, options, notes)
    is_checked = options.features is None and options.label_column is not None and not options.schema
    strays = [key for key in options.ignore_columns if is_checked and not rows.table.find(key)]
    del rows
    pa.default_memory_pool().release_unused()  # The cells took more room than the features do.
    with found.collect():
        listed, weights = list_edges(ids, options, notes)
        for key in strays:  # A typo would let a column in.
            require(
                not is_position(key) and listed.table.find(key), f"{origin} has no column {key!r}. Mend ignore_columns."
            )
    found.refuse()
    index, added = listed.index, listed.added
    del listed
    pa.default_memory_pool().release_unused()
    cleaned = clean_edges(index, len(ids) + len(added), weights, **options.cleaning)
    data = Data(edge_index=cleaned.edge_index, node_id=ids.ids.to_pylist() + added, **nodes.with_blank_rows(len(added)))
    if cleaned.edge_weight is not None:
        data.edge_weight = cleaned.edge_weight
    return Assembled(data, nodes.schema, notes | cleaned.notes, nodes.graph_wide)


def list_edges(
    ids: IdIndex, options: TableOptions, notes: Notes, others: Sequence[Key] = ()
) -> tuple[EdgeList, np.ndarray | None]:
    """The edges and their weights, before cleaning. ``others`` are columns that the caller reads itself."""
    weight_key = options.weight_column  # A new table may call its weights otherwise.
    if options.schema:
        stored = options.schema["edges"]["weight_column"]
        require(
            stored is not None or weight_key is None, "The model was trained without edge weights. Unset weight_column."
        )
        weight_key = stored if weight_key is None else weight_key
    try:
        edges = read_edges(
            options.edges,
            ids,
            source_column=options.source_column,
            target_column=options.target_column,
            other_columns=[weight_key, *others, *(key for key in options.ignore_columns if not is_position(key))],
            unlisted=options.unlisted_nodes,
            dialect=options.dialect("edges"),
            numbered=options.number_rows_from is not None,
        )
    except UnlistedEnds as error:
        raise error if options.nodes is None else open_nodes(options, {}).explained(error, options) from None
    table = edges.table
    require(
        len(table) or "edges to unlisted nodes dropped" not in edges.notes,
        f"No edge of {table.origin} joins two listed nodes. Check id_column, source_column and target_column.",
    )
    weight = None if weight_key is None else table.column(weight_key, "weight_column")
    jobs = [table.columns[end] for end in edges.ends]
    require(weight not in jobs, f"The {weight} holds an end of each edge, so it cannot be the weight_column.")
    jobs += [column for column in (weight, *map(table.find, others)) if column]
    if options.cleaning["directed"]:
        refuse_arbitrary_directions(table)
    found = Findings()
    with found.collect():
        kind_columns(table, "edge", jobs, options)
    with found.collect():
        weights = read_weights(weight) if weight else None
    found.refuse()
    notes |= table.describe("edge table") | edges.notes
    if unused := [column.name for column in table.columns if column not in jobs and column.name != "~direction"]:
        notes["edge columns not used"] = listing(unused)
    return edges, weights
