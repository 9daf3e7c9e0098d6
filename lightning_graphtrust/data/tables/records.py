"""New and corrected nodes and edges, read as a trained model's tables were and placed beside the nodes it knows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.data.cleaning import Notes, clean_edges
from lightning_graphtrust.data.splits import MASKS, hash_split
from lightning_graphtrust.data.tables.assembly import list_edges
from lightning_graphtrust.data.tables.ids import IdIndex, read_ids
from lightning_graphtrust.data.tables.nodes import NodeRows, encode_nodes, open_nodes
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.data.tables.problems import Findings
from lightning_graphtrust.errors import require


@dataclass(frozen=True)
class Records:
    """What a node file and an edge file add to a known graph, or change in it.

    Attributes:
        ids: One per row of the node file. A known id is spelt as the graph has it.
        rows: Each one's position among the known ids followed by ``new_ids``.
        new_ids: The ids that the graph does not have, in the file's order.
        columns: ``x``, ``y`` and the three masks, with one row for each of ``ids``. Without a split column, the masks
            come from a hash of the id. A file of known ids and labels alone has no ``x``.
        given: Which of ``x``, ``y`` and ``split`` the file holds.
        edge_index: Positions as in ``rows``, cleaned by the schema's rules.
        edge_weight: One per edge, if the model takes weights.
        notes: What was dropped or merged.
    """

    ids: list[str]
    rows: Tensor
    new_ids: list[str]
    columns: dict[str, Tensor]
    given: frozenset[str]
    edge_index: Tensor
    edge_weight: Tensor | None
    notes: Notes


def read_records(
    options: TableOptions,
    known: Sequence[str],
    split: tuple[float, float, int],
    absent: Callable[[str], bool] | None = None,
) -> Records:
    """``options`` names the files, either of which may be None. ``split`` holds the arguments of ``hash_split``."""
    notes: Notes = {}
    found, everyone = Findings(), list(known)
    positions, columns, given = np.empty(0, np.int64), {}, set()
    if options.nodes is not None:
        alone = replace(options, edges=None)  # These edges also name known nodes, so they say little about the ids.
        rows = open_nodes(alone, notes).unique(alone, notes)
        ids = read_ids(rows.ids)
        positions = IdIndex(everyone).rows(ids)
        is_new = positions < 0
        positions[is_new] = len(known) + np.arange(is_new.sum())
        everyone += ids.filter(is_new).to_pylist()
        has_newcomer = any(not (absent and absent(node)) for node in everyone[len(known) :])
        with found.collect():
            nodes = encode_nodes(rows, alone, notes, with_features=has_newcomer or _has_features(rows, options))
            columns = nodes.columns
            held = {"x": "x" in columns, "y": nodes.has_labels, "split": MASKS[0] in columns}
            given = {name for name in held if held[name]}
            require(given, f"{rows.table.origin} has none of the model's feature or label columns.")
    index = np.empty((2, 0), np.int64)
    weights = np.empty(0) if options.schema and options.schema["edges"]["weight_column"] is not None else None
    if options.edges is not None:
        alone = replace(options, nodes=None)
        with found.collect():
            if absent:
                named = list_edges(IdIndex(everyone), replace(alone, unlisted_nodes="add"), {})[0].added
                everyone += filter(absent, named)
            unlisted = "drop" if options.unlisted_nodes == "drop" else "error"  # Blank nodes would pass for records.
            listed, weights = list_edges(IdIndex(everyone), replace(alone, unlisted_nodes=unlisted), notes)
            index = listed.index
    found.refuse()
    own = [everyone[position] for position in positions]
    edges = clean_edges(index, len(everyone), weights, **options.cleaning)
    columns = hash_split(own, *split) | columns if own else {}
    new_ids, notes = everyone[len(known) :], notes | edges.notes
    return Records(own, torch.from_numpy(positions), new_ids, columns, frozenset(given), *edges[:2], notes)


def _has_features(rows: NodeRows, options: TableOptions) -> bool:
    names = [entry["name"] for entry in (options.schema or {})["features"]["columns"]]
    return options.features is not None or not rows.table.dialect.header or any(map(rows.table.named, names))
